#include "facts.hpp"

#include <sys/resource.h>

#include <cstdlib>
#include <filesystem>
#include <rondo/os/host.hpp>
#include <rondo/os/network_interfaces.hpp>
#include <rondo/os/procfs.hpp>
#include <rondo/os/rdma_adapters.hpp>
#include <sstream>
#include <string>
#include <vector>

namespace doctor {
namespace {

namespace os = rondo::detail::os;

std::string first_line(const std::string& path) { return std::string{os::line_after(os::read_file(path), "")}; }

// The soft limit, or null if it is unlimited.
json limit_of(auto resource) {
  rlimit limit{};
  return ::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ? json() : json(limit.rlim_cur);
}

// The CPU quota in cores, from cgroups v1 or v2 as a container sees them. Null if there is none.
json processor_quota() {
  std::istringstream fields{first_line("/sys/fs/cgroup/cpu.max") + " " +
                            first_line("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") + " " +
                            first_line("/sys/fs/cgroup/cpu/cpu.cfs_period_us")};
  double quota = 0;
  double period = 0;
  return fields >> quota >> period && quota > 0 && period > 0 ? json(quota / period) : json();
}

// Reads the PCI bus, so that it needs no vendor's library and also sees a GPU whose driver is missing.
json find_gpus() {
  json found = json::array();
  for (const std::string& address : os::list_directory("/sys/bus/pci/devices")) {
    const std::string home = "/sys/bus/pci/devices/" + address;
    const std::string kind = first_line(home + "/class");
    const std::string vendor = first_line(home + "/vendor");
    const bool nvidia = vendor == "0x10de";
    if ((!kind.starts_with("0x03") && !kind.starts_with("0x12")) || (!nvidia && vendor != "0x1002")) continue;
    std::error_code none;
    found.push_back({{"pci", address},
                     {"vendor", nvidia ? "NVIDIA" : "AMD"},
                     {"driver", std::filesystem::read_symlink(home + "/driver", none).filename().string()},
                     {"accessible", ::access(nvidia ? "/dev/nvidiactl" : "/dev/kfd", R_OK | W_OK) == 0}});
  }
  return found;
}

}  // namespace

json facts_of_process() {
  const std::string mask = os::affinity_mask();
  std::vector<std::size_t> processors;
  for (std::size_t bit = 0; bit < 8 * mask.size(); ++bit)
    if (((mask[bit / 8] >> (bit % 8)) & 1) != 0) processors.push_back(bit);
  json visible = json::object();
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"})
    if (const char* const value = std::getenv(name)) visible[name] = value;
  return {{"pid", ::getpid()}, {"processors", processors}, {"visible_gpus", visible}};
}

json facts_of_host() {
  json addresses = json::array();
  for (const os::interface& i : os::list_interfaces())
    if (!i.ip.loopback() && !i.ip.link_local())
      addresses.push_back({{"interface", i.name}, {"address", i.ip.to_string()}});
  json adapters = json::array();
  for (const os::rdma_adapter& a : os::list_rdma_adapters())
    adapters.push_back({{"name", a.name}, {"flaw", a.limitation}});
  return {{"name", os::host_name()},
          {"network", os::network_identity()},
          {"addresses", addresses},
          {"adapters", adapters},
          {"gpus", find_gpus()},
          {"processor_quota", processor_quota()},
          {"descriptor_limit", limit_of(RLIMIT_NOFILE)},
          {"locked_memory_limit", limit_of(RLIMIT_MEMLOCK)}};
}

}  // namespace doctor
