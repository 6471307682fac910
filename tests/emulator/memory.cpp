// The emulator's memory. A device pointer leads to a page that nobody may touch, and its bytes lie at a fixed distance.
//
//   | device 0 | ... | device 15 | pinned | device 0's bytes | ... | device 15's bytes |
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>

#include "driver.hpp"

namespace emulator {
namespace {

constexpr std::size_t region_bytes = std::size_t{4} << 30, page = 64 << 10;
constexpr std::size_t pinned_region = most_devices, distance = (most_devices + 1) * region_bytes;

struct mapping {
  std::size_t bytes;
  int file;  // -1 unless it can be exported; an importer holds a shared lock on it
  bool imported = false;
};

struct handle_contents {
  pid_t process;
  mapping memory;
};

std::byte* const origin = static_cast<std::byte*>(
    ::mmap(nullptr, 2 * distance, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
std::mutex lock;
std::map<std::byte*, mapping> mappings;
std::array<std::atomic<unsigned>, most_devices> opened{};  // a bit for each other device that a device may touch

std::size_t region_of(const void* pointer) {
  return (reinterpret_cast<std::uintptr_t>(pointer) - reinterpret_cast<std::uintptr_t>(origin)) / region_bytes;
}

// Allocates from the first gap that fits, with a page to spare at each end.
std::byte* place(std::size_t region, mapping m) {
  const std::scoped_lock guard{lock};
  std::byte* first = origin + (region * region_bytes) + page;
  for (auto next = mappings.lower_bound(first); next != mappings.end() && next->first < first + m.bytes + page; ++next)
    first = next->first + (((next->second.bytes / page) + 2) * page);
  if (region_of(first + m.bytes + page) != region) return nullptr;
  const int flags = MAP_FIXED | (m.file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED);
  if (::mmap(seen_by_driver(first), m.bytes, PROT_READ | PROT_WRITE, flags, m.file, 0) == MAP_FAILED) return nullptr;
  mappings[first] = m;
  return first;
}

// It waits for all kernels, as CUDA's programming guide says that it may.
status allocate(void** result, std::size_t region, std::size_t bytes, bool exportable) {
  return enter([&](driver_lock&) {
    require_unsafe_call_allowed();
    require(bytes <= region_bytes, status::out_of_memory);
    await_idle();
    const mapping m{bytes, exportable ? ::memfd_create("gpu", MFD_CLOEXEC) : -1};
    if (m.file >= 0 && ::ftruncate(m.file, static_cast<off_t>(bytes)) != 0) crash("no room for shared memory");
    *result = place(region, m);
    require(*result != nullptr, status::out_of_memory);

    // Nothing promises zeros.
    const std::size_t dirty = std::min(bytes, page);
    std::memset(seen_by_driver(*result), 0xcd, dirty);
    std::memset(seen_by_driver(static_cast<std::byte*>(*result) + bytes - dirty), 0xcd, dirty);
  });
}

void release(std::byte* first) {
  const std::scoped_lock guard{lock};
  const auto found = mappings.extract(first);
  if (!found) crash("memory is freed that was not allocated");
  const mapping& m = found.mapped();
  if (m.file >= 0 && !m.imported && ::flock(m.file, LOCK_EX | LOCK_NB) != 0)
    crash("memory is freed that another process has open");
  const int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  if (::mmap(seen_by_driver(first), m.bytes, PROT_NONE, flags, -1, 0) == MAP_FAILED) crash("cannot free");
  if (m.file >= 0) ::close(m.file);
}

std::size_t own_region() { return static_cast<std::size_t>(own_thread().device); }

}  // namespace

// A handle exposes whole blocks of 2 MiB, so only memory that consists of whole blocks can be exported here.
status allocate_on_device(void** first, std::size_t bytes) {
  return allocate(first, own_region(), bytes, bytes % (2 << 20) == 0 && bytes <= 128 << 20);
}

status allocate_uncached(void** first, std::size_t bytes, unsigned /*flags*/) {
  return allocate(first, own_region(), bytes, true);
}

status allocate_pinned(void** first, std::size_t bytes, unsigned /*flags*/) {
  return allocate(first, pinned_region, bytes, false);
}

status free_memory(void* first) {
  return enter(
      [&](driver_lock&) {
        require_unsafe_call_allowed();
        await_idle();
        release(static_cast<std::byte*>(first));
      },
      true);
}

std::size_t allocations() {
  const std::scoped_lock guard{lock};
  return mappings.size();
}

bool is_pageable(const void* pointer) { return region_of(pointer) > pinned_region; }

// Some releases of HIP take ordinary host memory for an error.
status pointer_get_attributes(pointer_attributes* is, const void* pointer) {
  return enter([&](driver_lock&) {
    require(!config().hip || !is_pageable(pointer), status::invalid_value);
    const int home = home_of(pointer);
    *is = {home >= 0 ? memory_type::device : memory_type::unregistered, home, 0};
  });
}

int home_of(const void* pointer) {
  const std::size_t region = region_of(pointer);
  return region < pinned_region ? static_cast<int>(region) : rondo::detail::gpu::on_the_host;
}

void open_device(int to, int owner) {
  const unsigned before = opened.at(static_cast<std::size_t>(to)).fetch_or(1U << owner);
  require((before >> owner) % 2 == 0, status::peer_access_already_enabled);
}

status ipc_get_mem_handle(ipc_handle* handle, void* first) {
  return enter([&](driver_lock&) {
    const std::scoped_lock guard{lock};
    const auto found = mappings.find(static_cast<std::byte*>(first));
    require(found != mappings.end() && found->second.file >= 0, status::invalid_value);
    const handle_contents contents{::getpid(), found->second};
    std::memcpy(handle->bytes.data(), &contents, sizeof contents);
  });
}

status ipc_open_mem_handle(void** first, ipc_handle handle, unsigned /*flags*/) {
  return enter([&](driver_lock&) {
    require_unsafe_call_allowed();
    handle_contents from{};
    std::memcpy(&from, handle.bytes.data(), sizeof from);
    require(from.process != ::getpid() && config().opens_handles, status::invalid_value);
    const std::string path = "/proc/" + std::to_string(from.process) + "/fd/" + std::to_string(from.memory.file);
    const int file = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
    require(file >= 0 && ::flock(file, LOCK_SH) == 0, status::invalid_value);
    *first = place(own_region(), {from.memory.bytes, file, true});
    require(*first != nullptr, status::out_of_memory);
  });
}

void* seen_by_driver(const void* pointer) {
  return static_cast<std::byte*>(const_cast<void*>(pointer)) + (region_of(pointer) < pinned_region ? distance : 0);
}

void* seen_by_kernel(const void* pointer, std::size_t bytes) {
  const std::size_t region = region_of(pointer);
  const auto device = static_cast<std::size_t>(here().device);
  if (reinterpret_cast<std::uintptr_t>(pointer) % bytes != 0) crash("a kernel makes a misaligned access");
  if (region > pinned_region) crash("a kernel touches ordinary host memory");
  if (region == pinned_region || region == device) return seen_by_driver(pointer);
  if ((opened[device].load(std::memory_order_relaxed) >> region) % 2 == 0)
    crash("a kernel touches another device without peer access");
  static thread_local rondo::detail::gpu::pack nowhere;
  return config().peer_writes ? seen_by_driver(pointer) : &nowhere;
}

}  // namespace emulator
