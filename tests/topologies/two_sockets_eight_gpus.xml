<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" allowed_cpuset="0x000000ff" allowed_nodeset="0x00000003" cpuset="0x000000ff" complete_cpuset="0x000000ff" nodeset="0x00000003" complete_nodeset="0x00000003">
    <object type="Package" os_index="0" cpuset="0x00000055" complete_cpuset="0x00000055" nodeset="0x00000001" complete_nodeset="0x00000001">
      <object type="NUMANode" os_index="0" cpuset="0x00000055" complete_cpuset="0x00000055" nodeset="0x00000001" complete_nodeset="0x00000001"/>
      <object type="L3Cache" depth="3" cache_type="0" cpuset="0x00000005" complete_cpuset="0x00000005" nodeset="0x00000001" complete_nodeset="0x00000001">
        <object type="Core" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001">
          <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        </object>
        <object type="Core" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001">
          <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        </object>
      </object>
      <object type="L3Cache" depth="3" cache_type="0" cpuset="0x00000050" complete_cpuset="0x00000050" nodeset="0x00000001" complete_nodeset="0x00000001">
        <object type="Core" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000001" complete_nodeset="0x00000001">
          <object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        </object>
        <object type="Core" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000001" complete_nodeset="0x00000001">
          <object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[02-21]">
        <object type="PCIDev" pci_busid="0000:02:00.0" pci_type="0300 [1a03:2000] [0000:0000] 00" pci_link_speed="0.25"/>
        <object type="PCIDev" pci_busid="0000:03:00.0" pci_type="0200 [8086:1521] [0000:0000] 00" pci_link_speed="2">
          <object type="OSDev" name="eno1" osdev_type="2"/>
        </object>
        <object type="PCIDev" pci_busid="0000:10:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
        <object type="PCIDev" pci_busid="0000:11:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
        <object type="PCIDev" pci_busid="0000:12:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
        <object type="PCIDev" pci_busid="0000:13:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
        <object type="PCIDev" pci_busid="0000:20:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
          <object type="OSDev" name="ib0" osdev_type="2"/>
        </object>
        <object type="PCIDev" pci_busid="0000:21:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
          <object type="OSDev" name="ib1" osdev_type="2"/>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x000000aa" complete_cpuset="0x000000aa" nodeset="0x00000002" complete_nodeset="0x00000002">
      <object type="NUMANode" os_index="1" cpuset="0x000000aa" complete_cpuset="0x000000aa" nodeset="0x00000002" complete_nodeset="0x00000002"/>
      <object type="L3Cache" depth="3" cache_type="0" cpuset="0x0000000a" complete_cpuset="0x0000000a" nodeset="0x00000002" complete_nodeset="0x00000002">
        <object type="Core" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000002" complete_nodeset="0x00000002">
          <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        </object>
        <object type="Core" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000002" complete_nodeset="0x00000002">
          <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        </object>
      </object>
      <object type="L3Cache" depth="3" cache_type="0" cpuset="0x000000a0" complete_cpuset="0x000000a0" nodeset="0x00000002" complete_nodeset="0x00000002">
        <object type="Core" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000002" complete_nodeset="0x00000002">
          <object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        </object>
        <object type="Core" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000002" complete_nodeset="0x00000002">
          <object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[90-a1]">
        <object type="PCIDev" pci_busid="0000:90:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
        <object type="PCIDev" pci_busid="0000:91:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
        <object type="PCIDev" pci_busid="0000:92:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
        <object type="PCIDev" pci_busid="0000:93:00.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
        <object type="PCIDev" pci_busid="0000:a0:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
          <object type="OSDev" name="ib2" osdev_type="2"/>
        </object>
        <object type="PCIDev" pci_busid="0000:a1:00.0" pci_type="0207 [15b3:1021] [0000:0000] 00" pci_link_speed="63">
          <object type="OSDev" name="ib3" osdev_type="2"/>
        </object>
      </object>
    </object>
  </object>
</topology>
