// Finds where a PCI device is attached, from sysfs.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <memory>
#include <rondo/os/descriptor.hpp>
#include <rondo/util/text.hpp>
#include <string>
#include <string_view>

namespace rondo::detail::os {

// The number that a file begins with, or -1.
inline int first_number_in(const std::string& path) {
  const descriptor file = descriptor::from([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); });
  std::array<char, 16> start{};
  int number = -1;
  if (file && ::read(file.get(), start.data(), start.size()) > 0)
    std::from_chars(start.data(), start.data() + start.size(), number);
  return number;
}

// The processor socket of the device at an address such as 0000:3B:00.0, or -1 if that is unknown.
inline int socket_of_pci_device(std::string_view address, std::string_view sysfs = "/sys") {
  const int processor = first_number_in(text(sysfs, "/bus/pci/devices/", keyword(address), "/local_cpulist"));
  return first_number_in(text(sysfs, "/devices/system/cpu/cpu", processor, "/topology/physical_package_id"));
}

// The devices from the root complex down to one, as in "/sys/devices/pci0000:3a/0000:3a:00.0/0000:3b:00.0". `link` is
// any name of it in sysfs. The result is empty if there is none.
inline std::string pci_path(const std::string& link) {
  const std::unique_ptr<char, decltype(&std::free)> path{::realpath(link.c_str(), nullptr), &std::free};
  return path ? path.get() : "";
}

// How many bridges lie above both devices. With none, traffic between them crosses the root complex.
inline int shared_pci_bridges(std::string_view a, std::string_view b) {
  const std::size_t root = a.rfind("/pci");
  const auto shared = static_cast<std::size_t>(std::ranges::mismatch(a, b).in1 - a.begin());
  if (root == std::string_view::npos || shared <= root) return 0;
  return std::max(static_cast<int>(std::ranges::count(a.substr(root, shared - root), '/')) - 2, 0);
}

}  // namespace rondo::detail::os
