// Finds the processor socket to which a PCI device is attached, from sysfs.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <charconv>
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

}  // namespace rondo::detail::os
