// An emulated GPU under a stand-in for the CUDA and HIP runtimes. The library's kernels and all its host code, the
// vendors' layers included, run on it unchanged. Only the kernels' intrinsics are replaced.
//
// It holds code to the rules that the vendors document or their sources show:
//   - The host cannot touch device memory, nor a kernel ordinary host memory.
//   - Allocating, freeing or loading a kernel waits for all kernels, and blocks all other calls meanwhile.
//   - A process cannot open its own IPC handle, nor free what another has open.
//   - The legacy default stream and the blocking streams wait for each other, and a Memcpy may land after it returns.
//   - A capture ends in an error after an unsafe call, by the capture modes, and must join the streams that it forked.
//   - A graph's nodes run in the order least like that of their capture, as far as its edges allow.
//   - Under HIP, an event is unusable while the stream that recorded it is captured, and forks must not form a cycle.
//
// It says nothing about caches, occupancy, hardware queues or speed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <rondo/device/gpu/types.hpp>
#include <source_location>
#include <string>
#include <vector>

#include "runtime.hpp"

namespace emulator {

inline constexpr int most_devices = 16;

struct position {
  unsigned thread, threads, block, blocks;
  int device;
};

// A test sets these while no rank runs. They start from the variables named.
struct settings {
  int devices = 2;   // TEST_GPUS
  bool hip = false;  // TEST_VENDOR=hip: HIP's layer and rules, in place of CUDA's
  int rocm = 6;
  std::string architecture = "gfx90a";
  unsigned wave = 32;  // how many threads of a block run in lockstep
  bool os_threads;     // a kernel's threads are the system's and not fibers, as a sanitizer needs
  bool drives_display = false;
  std::uint64_t seed = 1;  // TEST_SEED

  bool peer_access = true;
  int island = most_devices;  // only so many consecutive devices have access to each other
  bool orders_rdma_writes = true;
  bool peer_writes = true;    // or those to another device are dropped
  bool opens_handles = true;  // or it refuses them, as under a device cgroup
  bool hides_peers = false;   // a thread finds only its current device by its PCI address
  bool direct_links = true;   // NVLink or xGMI, or else PCIe
  bool one_socket = true;     // or each device has its own

  // Called for each access by a kernel that is not atomic.
  std::function<void(const position& by, const void* address, std::size_t bytes, bool writes)> on_access{};
  std::function<void(const void* to, const void* from, std::size_t bytes)>
      on_copy{};  // and for each of the runtime's copies

  // TEST_SABOTAGE, as FILE:LINE. The barrier there does nothing, or the release or acquire is relaxed.
  std::string sabotage{};

  [[nodiscard]] unsigned multiprocessors() const { return os_threads ? 4 : 6; }
  [[nodiscard]] unsigned threads() const { return os_threads ? 4 : 128; }
};

settings& config();

[[noreturn]] void crash(const char* why);

// memory.cpp
void* seen_by_driver(const void* pointer);
void* seen_by_kernel(const void* pointer, std::size_t bytes);
int home_of(const void* pointer);
std::size_t allocations();  // of this process, imports included

// execution.cpp
void run_kernel(const std::function<void()>& body, unsigned blocks, unsigned threads, int device);
const position& here();
void* shared_memory(std::size_t bytes);  // the block's
bool barrier(bool mine);
void pause();
void keep_step();  // lets the wave's other threads come as far
bool sabotaged(const std::source_location& where);

// What a vendor's compiler does for each kernel: `bind` copies the argument, and returns the kernel's body.
using kernel_binder = std::function<void()> (*)(const void* kernel, const void* argument);
void register_kernel(const void* kernel, kernel_binder bind);

// Launches only the first nodes of a graph.
void launch_part(graph* captured, stream* s, std::size_t nodes);

// From now on this process's GPUs run nothing, and every call fails.
void fault();

// How many calls the library's own threads have made.
std::uint64_t background_calls();

// While this is set, the thread's launches and event records are listed there.
inline thread_local std::vector<std::string>* call_log = nullptr;

}  // namespace emulator
