<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" allowed_cpuset="0x000000ff" allowed_nodeset="0x0000000f" cpuset="0x000000ff" complete_cpuset="0x000000ff" nodeset="0x0000000f" complete_nodeset="0x0000000f">
    <object type="Package" os_index="0" cpuset="0x00000055" complete_cpuset="0x00000055" nodeset="0x00000003" complete_nodeset="0x00000003">
      <object type="L3Cache" depth="3" cache_type="0" cpuset="0x00000005" complete_cpuset="0x00000005" nodeset="0x00000001" complete_nodeset="0x00000001">
        <object type="NUMANode" os_index="0" cpuset="0x00000005" complete_cpuset="0x00000005" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        <object type="Core" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001">
          <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        </object>
        <object type="Core" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001">
          <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001"/>
        </object>
        <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[10-20]">
          <object type="PCIDev" pci_busid="0000:10:00.0" pci_type="0380 [1002:740c] [0000:0000] 00" pci_link_speed="31.5"/>
          <object type="PCIDev" pci_busid="0000:11:00.0" pci_type="0380 [1002:740c] [0000:0000] 00" pci_link_speed="31.5"/>
          <object type="PCIDev" pci_busid="0000:20:00.0" pci_type="0200 [8086:1521] [0000:0000] 00" pci_link_speed="2">
            <object type="OSDev" name="eno1" osdev_type="2"/>
          </object>
        </object>
      </object>
      <object type="L3Cache" depth="3" cache_type="0" cpuset="0x00000050" complete_cpuset="0x00000050" nodeset="0x00000002" complete_nodeset="0x00000002">
        <object type="NUMANode" os_index="1" cpuset="0x00000050" complete_cpuset="0x00000050" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        <object type="Core" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000002" complete_nodeset="0x00000002">
          <object type="PU" os_index="4" cpuset="0x00000010" complete_cpuset="0x00000010" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        </object>
        <object type="Core" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000002" complete_nodeset="0x00000002">
          <object type="PU" os_index="6" cpuset="0x00000040" complete_cpuset="0x00000040" nodeset="0x00000002" complete_nodeset="0x00000002"/>
        </object>
        <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[50-51]">
          <object type="PCIDev" pci_busid="0000:50:00.0" pci_type="0380 [1002:740c] [0000:0000] 00" pci_link_speed="31.5"/>
          <object type="PCIDev" pci_busid="0000:51:00.0" pci_type="0380 [1002:740c] [0000:0000] 00" pci_link_speed="31.5"/>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x000000aa" complete_cpuset="0x000000aa" nodeset="0x0000000c" complete_nodeset="0x0000000c">
      <object type="L3Cache" depth="3" cache_type="0" cpuset="0x0000000a" complete_cpuset="0x0000000a" nodeset="0x00000004" complete_nodeset="0x00000004">
        <object type="NUMANode" os_index="2" cpuset="0x0000000a" complete_cpuset="0x0000000a" nodeset="0x00000004" complete_nodeset="0x00000004"/>
        <object type="Core" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000004" complete_nodeset="0x00000004">
          <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000004" complete_nodeset="0x00000004"/>
        </object>
        <object type="Core" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000004" complete_nodeset="0x00000004">
          <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000004" complete_nodeset="0x00000004"/>
        </object>
        <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[90-91]">
          <object type="PCIDev" pci_busid="0000:90:00.0" pci_type="1200 [1002:740c] [0000:0000] 00" pci_link_speed="31.5"/>
          <object type="PCIDev" pci_busid="0000:91:00.0" pci_type="1200 [1002:740c] [0000:0000] 00" pci_link_speed="31.5"/>
        </object>
      </object>
      <object type="L3Cache" depth="3" cache_type="0" cpuset="0x000000a0" complete_cpuset="0x000000a0" nodeset="0x00000008" complete_nodeset="0x00000008">
        <object type="NUMANode" os_index="3" cpuset="0x000000a0" complete_cpuset="0x000000a0" nodeset="0x00000008" complete_nodeset="0x00000008"/>
        <object type="Core" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000008" complete_nodeset="0x00000008">
          <object type="PU" os_index="5" cpuset="0x00000020" complete_cpuset="0x00000020" nodeset="0x00000008" complete_nodeset="0x00000008"/>
        </object>
        <object type="Core" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000008" complete_nodeset="0x00000008">
          <object type="PU" os_index="7" cpuset="0x00000080" complete_cpuset="0x00000080" nodeset="0x00000008" complete_nodeset="0x00000008"/>
        </object>
        <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[d0-e0]">
          <object type="PCIDev" pci_busid="0000:d0:00.0" pci_type="1200 [1002:740c] [0000:0000] 00" pci_link_speed="31.5"/>
          <object type="PCIDev" pci_busid="0000:d1:00.0" pci_type="1200 [1002:740c] [0000:0000] 00" pci_link_speed="31.5"/>
          <object type="PCIDev" pci_busid="0000:e0:00.0" pci_type="0200 [17db:0501] [0000:0000] 00" pci_link_speed="31.5">
            <object type="OSDev" name="hsn0" osdev_type="2"/>
          </object>
        </object>
      </object>
    </object>
  </object>
</topology>
