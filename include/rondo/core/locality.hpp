// Where a rank runs within its host: its socket, NUMA node and L3 cache, and the nearest NIC and GPU.
#pragma once

#include <atomic>
#include <string>
#include <vector>

namespace rondo {

// A number is -1 if it is unknown, or if the rank's processors span several. A name is empty if there is no such
// device.
struct locality {
  int package = -1, numa_node = -1, l3 = -1;
  std::string nic{};  // the nearest network interface, such as "ib0"
  std::string gpu{};  // the nearest GPU's PCI address, such as "0000:3b:00.0"
};

namespace detail {

// Set by including <rondo/hwloc.hpp>, and otherwise null. It locates the calling thread, and picks the nearest of
// `interfaces`.
inline constinit std::atomic<locality (*)(const std::vector<std::string>& interfaces)> locator{nullptr};

}  // namespace detail
}  // namespace rondo
