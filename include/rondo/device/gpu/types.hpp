// Plain types that the vendor layers, the kernels and the GPU engine all use.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <rondo/core/memory_type.hpp>
#include <string>

namespace rondo::detail::gpu {

// The device policy for buffers in a GPU's memory.
template <class Vendor>
struct policy {
  using stream = typename Vendor::stream;

  // How many GPUs this process may use: zero with no GPU or no driver, or if all are hidden.
  static int count() noexcept { return Vendor::count(); }
};

template <class Vendor>
Vendor unwrap(policy<Vendor>);

template <class Device>
using vendor_of = decltype(unwrap(Device{}));

// The largest thread block. It is a multiple of every warp size, and nothing else depends on the warp size.
inline constexpr unsigned max_threads = 512;

// 16 bytes, the widest load or store of one thread.
struct alignas(16) pack {
  std::uint64_t low, high;
};

// Stands in for std::array, whose members kernels cannot call without an extra compiler flag.
template <class T, std::size_t N>
struct array {
  T at[N];  // NOLINT(modernize-avoid-c-arrays)
};

enum class memory_kind : std::uint8_t {
  ordinary,  // on the device
  coherent,  // on the device, and other devices may write it while a kernel reads
  pinned,    // on the host, and kernels reach it at the same address
};

// What `device_of` returns in place of a device's number, for host memory and for managed memory.
inline constexpr int on_the_host = -1, on_any_device = -2;

struct device_properties {
  std::string name;
  std::string bus;  // the PCI address
  unsigned multiprocessors;
  unsigned threads;         // in each block that rondo launches
  int socket;               // the CPU socket that the GPU is attached to, or -1
  bool has_kernel_timeout;  // the GPU drives a display, so the driver ends kernels that run for seconds

  // Writes that arrive over PCIe wait in the GPU's host data path (HDP), where a later flag can overtake them.
  bool needs_hdp_flush = false;

  // A running kernel sees what an adapter has written as soon as the host has the completion. Other GPUs need a flush
  // or a new launch first.
  bool orders_rdma_writes = false;
};

// Lets another process map an allocation.
using ipc_handle = std::array<char, 64>;

}  // namespace rondo::detail::gpu
