// An emulated GPU. It stands in for the vendor's layer alone, so the library's kernels and host code run unchanged.
//
// It holds code to what real runtimes demand: the host cannot touch device memory, nor a kernel ordinary host memory;
// freeing memory or loading a kernel waits for all kernels and blocks all other calls; a process cannot open its own
// handle; a captured stream cannot be waited for. It says nothing about caches, occupancy or speed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <rondo/device/gpu/vocabulary.hpp>
#include <source_location>
#include <string>

namespace emulator {

using rondo::detail::gpu::memory_handle;
using rondo::detail::gpu::memory_kind;

inline constexpr int most_devices = 4;

// A test sets these while no rank runs. They start from the variables named.
struct settings {
  int devices = 2;     // TEST_GPUS
  unsigned wave = 32;  // how many threads of a block run in lockstep
  bool os_threads;     // one for each of a kernel's, in place of a fiber; so under a sanitizer
  bool peer_access = true;
  bool peer_writes = true;  // or those to another device are dropped
  std::uint64_t seed = 1;   // TEST_SEED

  // TEST_SABOTAGE, as FILE:LINE. The barrier there does nothing, or the release or acquire is relaxed.
  std::string sabotage;

  [[nodiscard]] unsigned multiprocessors() const { return os_threads ? 4 : 6; }
  [[nodiscard]] unsigned threads() const { return os_threads ? 4 : 128; }
};

settings& chosen();

[[noreturn]] void crash(const char* why);

// memory.cpp
std::byte* allocate(memory_kind kind, int device, std::size_t bytes);
void release(std::byte* first);
int home_of(const void* pointer);
void open_device(int to, int owner);
bool export_memory(const std::byte* first, memory_handle& handle);
std::byte* import_memory(int device, const memory_handle& handle);
void* seen_by_driver(const void* pointer);
void* seen_by_kernel(const void* pointer, std::size_t bytes);

// execution.cpp
struct position {
  unsigned thread, threads, block, blocks;
  int device;
};
void run_kernel(const std::function<void()>& body, unsigned blocks, unsigned threads, int device);
const position& here();
bool barrier(bool mine);
void pause();
void keep_step();  // lets the wave's other threads come as far
bool sabotaged(const std::source_location& where);

// streams.cpp. Each is a call to the driver.
struct stream;
struct event;
struct graph;
int& current_device();
void enter_driver();
void with_idle_device(const std::function<void()>& action);
void load(const void* kernel);
stream* make_stream();
event* make_event();
void destroy(stream* s);
void destroy(event* e);
void enqueue(stream* s, std::function<void()> work);
void record(event* e, stream* s);
void wait(stream* s, event* e);
bool finished(stream* s, bool blocks);
bool finished(event* e, bool blocks);
std::uint64_t capture_of(stream* s);
std::shared_ptr<graph> capture(stream* s, const std::function<void()>& calls);
void replay(const std::shared_ptr<graph>& recorded, stream* s, std::size_t most = SIZE_MAX);  // of its kernels

// From now on this process's GPUs run nothing, and every call fails.
void fault();

// How many calls the library's own threads have made.
std::uint64_t background_calls();

}  // namespace emulator
