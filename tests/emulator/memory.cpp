// The emulator's memory. A device pointer leads to a page that nobody may touch, and its bytes lie at a fixed distance.
//
//   | device 0 | ... | device 3 | pinned | device 0's bytes | ... | device 3's bytes |
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

#include "emulator.hpp"

namespace emulator {
namespace {

constexpr std::size_t region_bytes = std::size_t{8} << 30, page = 64 << 10;
constexpr std::size_t pinned_region = most_devices, distance = (most_devices + 1) * region_bytes;

struct mapping {
  std::size_t bytes;
  int file;  // -1 unless it can be exported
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

// In the first gap, with a page to spare at each end.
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

}  // namespace

void crash(const char* why) {
  std::fprintf(stderr, "emulated GPU: %s\n", why);
  std::abort();
}

std::byte* allocate(memory_kind kind, int device, std::size_t bytes) {
  if (bytes > region_bytes) return nullptr;
  const mapping m{bytes, kind == memory_kind::coherent ? ::memfd_create("gpu", MFD_CLOEXEC) : -1};
  if (m.file >= 0 && ::ftruncate(m.file, static_cast<off_t>(bytes)) != 0) crash("no room for shared memory");
  std::byte* const first = place(kind == memory_kind::pinned ? pinned_region : static_cast<std::size_t>(device), m);
  if (first == nullptr) return nullptr;

  // Nothing promises zeros.
  const std::size_t dirty = std::min(bytes, page);
  std::memset(seen_by_driver(first), 0xcd, dirty);
  std::memset(seen_by_driver(first + bytes - dirty), 0xcd, dirty);
  return first;
}

void release(std::byte* first) {
  const std::scoped_lock guard{lock};
  const auto found = mappings.extract(first);
  if (!found) crash("memory is freed that was not allocated");
  const int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  if (::mmap(seen_by_driver(first), found.mapped().bytes, PROT_NONE, flags, -1, 0) == MAP_FAILED) crash("cannot free");
  if (found.mapped().file >= 0) ::close(found.mapped().file);
}

int home_of(const void* pointer) {
  const std::size_t region = region_of(pointer);
  return region < pinned_region ? static_cast<int>(region) : rondo::detail::gpu::on_the_host;
}

void open_device(int to, int owner) { opened.at(static_cast<std::size_t>(to)) |= 1U << owner; }

bool export_memory(const std::byte* first, memory_handle& handle) {
  const std::scoped_lock guard{lock};
  const auto found = mappings.find(const_cast<std::byte*>(first));
  if (found == mappings.end() || found->second.file < 0) return false;
  const handle_contents contents{::getpid(), found->second};
  std::memcpy(handle.data(), &contents, sizeof contents);
  return true;
}

std::byte* import_memory(int device, const memory_handle& handle) {
  handle_contents contents{};
  std::memcpy(&contents, handle.data(), sizeof contents);
  if (contents.process == ::getpid() || !chosen().peer_access) return nullptr;
  const std::string path = "/proc/" + std::to_string(contents.process) + "/fd/" + std::to_string(contents.memory.file);
  const int file = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  return file < 0 ? nullptr : place(static_cast<std::size_t>(device), {contents.memory.bytes, file});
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
  return chosen().peer_writes ? seen_by_driver(pointer) : &nowhere;
}

}  // namespace emulator
