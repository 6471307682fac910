// Reads a machine's layout with hwloc 2. Only its header is needed to build: the library is loaded here.
#pragma once

#include <hwloc.h>

#include <array>
#include <cstdio>
#include <memory>
#include <mutex>
#include <rondo/config/environment.hpp>
#include <rondo/os/shared_library.hpp>
#include <rondo/os/syscall_error.hpp>
#include <rondo/topology/machine_layout.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class hwloc_reader {
 public:
  [[nodiscard]] bool installed() const { return static_cast<bool>(library_); }

  [[gnu::cold]] machine_layout read() {
    static std::mutex one_at_a_time;  // ranks may be threads, and libudev races in its first use
    const std::scoped_lock guard{one_at_a_time};
    hwloc_topology_t raw = nullptr;
    require(library_.find<decltype(hwloc_topology_init)>("hwloc_topology_init")(&raw), "start");
    const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner{
        raw, library_.find<decltype(hwloc_topology_destroy)>("hwloc_topology_destroy")};

    // These components rebind the calling thread, start GPU runtimes or connect to displays. Excluding one that hwloc
    // was built without returns an error, which is ignored.
    const auto exclude = library_.find<decltype(hwloc_topology_set_components)>("hwloc_topology_set_components");
    for (const char* const component : {"x86", "gl", "opencl", "cuda", "nvml", "rsmi", "levelzero"})
      exclude(raw, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
    require(library_.find<decltype(hwloc_topology_set_io_types_filter)>("hwloc_topology_set_io_types_filter")(
                raw, HWLOC_TYPE_FILTER_KEEP_IMPORTANT),
            "list devices");

    // Set the file explicitly, because hwloc silently ignores an HWLOC_XMLFILE that it cannot open.
    const std::string file = read_variable("HWLOC_XMLFILE").value_or("");
    const std::string action = file.empty() ? "read this machine's layout" : "read HWLOC_XMLFILE=" + in_quotes(file);
    if (!file.empty())
      require(library_.find<decltype(hwloc_topology_set_xml)>("hwloc_topology_set_xml")(raw, file.c_str()), action);
    require(library_.find<decltype(hwloc_topology_load)>("hwloc_topology_load")(raw), action);
    visit(*library_.find<decltype(hwloc_get_obj_by_depth)>("hwloc_get_obj_by_depth")(raw, 0, 0));
    return std::move(found_);
  }

 private:
  static void require(int result, std::string_view action) {
    if (result != 0) fail(errc::bootstrap, "hwloc cannot ", action, ": ", os::errno_text(errno));
  }

  // NOLINTNEXTLINE(misc-no-recursion): to the depth of the machine
  static void collect(const hwloc_obj& from, machine_layout::processors& into) {
    if (from.type == HWLOC_OBJ_PU) into.push_back(static_cast<int>(from.os_index));
    for (const hwloc_obj* child = from.first_child; child != nullptr; child = child->next_sibling)
      collect(*child, into);
  }

  // The processors of `object` and of each of its ancestors, leaving out empty sets. Memory and I/O objects have no
  // processors of their own.
  static std::vector<machine_layout::processors> ancestors(const hwloc_obj& object) {
    std::vector<machine_layout::processors> all;
    for (const hwloc_obj* at = &object; at != nullptr; at = at->parent) {
      collect(*at, all.emplace_back());
      if (all.back().empty()) all.pop_back();
    }
    return all;
  }

  void note_part(machine_level level, unsigned number, const hwloc_obj& object) {
    machine_layout::processors members;
    const hwloc_obj* holder = &object;
    while (holder->type == HWLOC_OBJ_NUMANODE || holder->type == HWLOC_OBJ_MEMCACHE) holder = holder->parent;
    collect(*holder, members);
    found_.parts.push_back({level, static_cast<int>(number), std::move(members)});
  }

  // The vendor is checked as well as the class, because a server's management controller is a display device too.
  void note_if_gpu(const hwloc_obj& object) {
    constexpr unsigned nvidia = 0x10de;
    constexpr unsigned amd = 0x1002;
    constexpr unsigned display = 0x03;
    constexpr unsigned accelerator = 0x12;
    const auto& pci = object.attr->pcidev;
    const unsigned kind = pci.class_id >> 8U;
    if ((pci.vendor_id != nvidia && pci.vendor_id != amd) || (kind != display && kind != accelerator)) return;
    std::array<char, 32> address{};
    std::snprintf(address.data(), address.size(), "%04x:%02x:%02x.%x", unsigned{pci.domain}, pci.bus, pci.dev,
                  pci.func);
    found_.gpus.push_back({address.data(), pci.linkspeed, ancestors(object)});
  }

  // NOLINTNEXTLINE(misc-no-recursion): to the depth of the machine
  void visit(const hwloc_obj& object) {
    switch (object.type) {
      case HWLOC_OBJ_PU: note_part(machine_level::hardware_thread, object.os_index, object); break;
      case HWLOC_OBJ_CORE: note_part(machine_level::core, object.logical_index, object); break;
      case HWLOC_OBJ_L3CACHE: note_part(machine_level::l3, object.logical_index, object); break;
      case HWLOC_OBJ_NUMANODE: note_part(machine_level::numa_node, object.os_index, object); break;
      case HWLOC_OBJ_PACKAGE: note_part(machine_level::package, object.logical_index, object); break;
      case HWLOC_OBJ_PCI_DEVICE: note_if_gpu(object); break;
      case HWLOC_OBJ_OS_DEVICE:
        if (object.attr->osdev.type == HWLOC_OBJ_OSDEV_NETWORK && object.name != nullptr &&
            object.parent->type == HWLOC_OBJ_PCI_DEVICE)
          found_.nics.push_back({object.name, object.parent->attr->pcidev.linkspeed, ancestors(object)});
        break;
      default: break;
    }
    // Children first, so that of two NUMA nodes that hold a processor the nearer comes first.
    for (const hwloc_obj* child : {object.first_child, object.memory_first_child, object.io_first_child})
      for (; child != nullptr; child = child->next_sibling) visit(*child);
  }

  os::library library_{"libhwloc.so.15"};
  machine_layout found_;
};

}  // namespace rondo::detail
