// Lists this host's RDMA adapters from sysfs, without loading libibverbs or any other library.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <rondo/os/descriptor.hpp>
#include <string>
#include <vector>

namespace rondo::detail::os {

struct rdma_adapter {
  std::string name;
  bool prefers_libfabric;  // EFA, Omni-Path and Slingshot
  std::string limitation;  // why it is unusable or no faster than TCP; empty for a good adapter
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

inline bool has_active_port(const std::string& sysfs_dir) {
  return std::ranges::any_of(list_directory(sysfs_dir + "/ports"), [&](const std::string& port) {
    const std::string path = text(sysfs_dir, "/ports/", port, "/state");
    const descriptor file = descriptor::from([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
    char state = 0;
    return file && ::read(file.get(), &state, 1) == 1 && state == '4';  // "4: ACTIVE"
  });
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
    if (software) {
      adapter.limitation = "it is emulated in software";
    } else if (!has_active_port(sysfs_dir)) {
      adapter.limitation = "no port is active";
    } else if (list_directory("/dev/infiniband").empty()) {
      adapter.limitation = no_device_file;
    }
    found.push_back(adapter);
  }
  for (const std::string& name : list_directory("/sys/class/cxi"))
    found.push_back({name, true, ::access(("/dev/" + name).c_str(), F_OK) == 0 ? "" : no_device_file});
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
