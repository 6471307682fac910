// Lists this host's RDMA adapters from sysfs, without loading libibverbs or any other library.
#pragma once

#include <dirent.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <memory>
#include <rondo/os/pci.hpp>
#include <rondo/os/procfs.hpp>
#include <string>
#include <vector>

namespace rondo::detail::os {

struct rdma_adapter {
  std::string name;
  bool prefers_libfabric;                 // EFA, Omni-Path and Slingshot
  std::string limitation;                 // why it is unusable or no faster than TCP; empty for a good adapter
  std::vector<std::string> interfaces{};  // its network interfaces, such as "ib0"
  std::string local_processors{};  // those on its side of the machine, as `affinity_mask` has them; empty if unknown
  int gigabits = 0;                // the rate of its fastest port, or zero
  std::string pci_path{};
  bool iwarp = false;
};

// The sorted names in a directory, without hidden ones. Empty if it cannot be read.
inline std::vector<std::string> list_directory(const std::string& directory) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> list{::opendir(directory.c_str()), ::closedir};
  while (const dirent* const entry = list ? ::readdir(list.get()) : nullptr)
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  std::ranges::sort(names);
  return names;
}

// Converts a mask such as "00ff,ffff0000".
inline std::string parse_processor_mask(std::string digits) {
  std::erase_if(digits, [](char c) { return c == ',' || c == '\n'; });
  std::string mask;
  for (std::size_t end = digits.size(); end != 0;) {
    const std::size_t start = end - std::min<std::size_t>(end, 2);
    unsigned char bits = 0;
    std::from_chars(digits.data() + start, digits.data() + end, bits, 16);
    mask += static_cast<char>(bits);
    end = start;
  }
  return mask;
}

// Fills in the interfaces, the processors and the rate. Returns whether a port is active.
inline bool read_adapter_details(rdma_adapter& adapter, const std::string& sysfs_dir) {
  adapter.local_processors = parse_processor_mask(read_file(sysfs_dir + "/device/local_cpus"));
  adapter.pci_path = pci_path(sysfs_dir + "/device");
  adapter.interfaces = list_directory(sysfs_dir + "/device/net");
  bool active = false;
  for (const std::string& port : list_directory(sysfs_dir + "/ports")) {
    const std::string port_dir = text(sysfs_dir, "/ports/", port);
    if (first_number_in(port_dir + "/state") != 4) continue;  // "4: ACTIVE"
    active = true;
    adapter.gigabits = std::max(adapter.gigabits, first_number_in(port_dir + "/rate"));
    // RoCE may run on a bond or a VLAN, which only the port's addresses name.
    const std::string addresses_dir = port_dir + "/gid_attrs/ndevs/";
    for (const std::string& index : list_directory(addresses_dir)) {
      const std::string name{trimmed(read_file(addresses_dir + index))};
      if (!name.empty() && std::ranges::count(adapter.interfaces, name) == 0) adapter.interfaces.push_back(name);
    }
  }
  return active;
}

[[gnu::cold]] inline std::vector<rdma_adapter> list_rdma_adapters() {
  constexpr const char* no_device_file = "its device file is missing, as in a container without access";
  std::vector<rdma_adapter> found;
  for (const std::string& name : list_directory("/sys/class/infiniband")) {
    const std::string sysfs_dir = "/sys/class/infiniband/" + name;
    std::array<char, 512> link{};
    const bool has_driver = ::readlink((sysfs_dir + "/device/driver").c_str(), link.data(), link.size() - 1) > 0;
    const std::string_view driver = link.data();
    const bool software = !has_driver || name.starts_with("rxe") || name.starts_with("siw");
    rdma_adapter adapter{name, driver.ends_with("/efa") || driver.ends_with("/hfi1"), ""};
    const bool active = read_adapter_details(adapter, sysfs_dir);
    adapter.iwarp = first_number_in(sysfs_dir + "/node_type") == 4;  // "4: RNIC"
    if (software) {
      adapter.limitation = "it is emulated in software";
    } else if (!active) {
      adapter.limitation = "no port is active";
    } else if (list_directory("/dev/infiniband").empty()) {
      adapter.limitation = no_device_file;
    }
    found.push_back(adapter);
  }
  for (const std::string& name : list_directory("/sys/class/cxi")) {
    found.push_back({name, true, ::access(("/dev/" + name).c_str(), F_OK) == 0 ? "" : no_device_file});
    read_adapter_details(found.back(), "/sys/class/cxi/" + name);
  }
  return found;
}

// For example "mlx5_0, mlx5_1 (no port is active)".
inline std::string to_string(const std::vector<rdma_adapter>& all) {
  std::string out;
  for (const rdma_adapter& a : all)
    out += text(out.empty() ? "" : ", ", a.name, a.limitation.empty() ? "" : " (" + a.limitation + ")");
  return out.empty() ? "none" : out;
}

}  // namespace rondo::detail::os
