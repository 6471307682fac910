// What a vendor's layer and the code above it both name.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <rondo/core/residence.hpp>
#include <string>

namespace rondo::detail::gpu {

// The device policy for buffers in a GPU's memory.
template <class Vendor>
struct policy {
  using stream = typename Vendor::stream;

  // How many this process may use: zero with no GPU or no driver, or if all are hidden.
  static int count() noexcept { return Vendor::count(); }
};

template <class Vendor>
Vendor unwrap(policy<Vendor>);

template <class Device>
using vendor_of = decltype(unwrap(Device{}));

// Of a block. It is a multiple of every wave size, and nothing else depends on that size.
inline constexpr unsigned max_threads = 512;

// The widest access.
struct alignas(16) pack {
  std::uint64_t low, high;
};

enum class memory_kind : std::uint8_t {
  ordinary,
  coherent,  // on the device, and other devices may write it while a kernel reads
  pinned,    // on the host, and kernels reach it at the same address
};

// Where a pointer leads, if not to the device of that number.
inline constexpr int on_the_host = -1, on_any_device = -2;

struct device_properties {
  std::string name, bus;
  unsigned multiprocessors, threads;  // the latter of a block
  int socket;                         // of the processor that it is attached to, or -1
  bool has_kernel_timeout;            // it drives a display, and the driver ends kernels that run for seconds

  // Writes that come over PCIe wait in its host data path, where a later flag can overtake them.
  bool needs_hdp_flush = false;
};

// Opens memory in another process.
using memory_handle = std::array<char, 64>;

}  // namespace rondo::detail::gpu
