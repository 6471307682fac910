// Private and shared memory mappings. Shared memory is an anonymous memfd, so it needs no room in /dev/shm and cannot
// outlive the processes that use it.
#pragma once

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>
#include <memory>
#include <mutex>
#include <rondo/os/descriptor.hpp>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

namespace rondo::detail::os {

// Points to a mapping's first byte. The last owner unmaps it.
using mapping = std::shared_ptr<std::byte>;

inline mapping map(std::size_t bytes, int flags, int fd, bool writable = true) {
  void* const at = ::mmap(nullptr, bytes, PROT_READ | (writable ? PROT_WRITE : 0), flags, fd, 0);
  if (at == MAP_FAILED) fail_to(text("map ", bytes, " bytes"), errno);
  ::madvise(at, bytes, MADV_HUGEPAGE);  // a hint that the kernel is free to refuse
  return {static_cast<std::byte*>(at), [bytes](std::byte* first) { ::munmap(first, bytes); }};
}

inline mapping map_private(std::size_t bytes) { return map(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1); }

// Replaces the pages that hold a shared range, which lies at `offset` in `file`, by private copies. It remaps them
// copy-on-write and then touches each, so other threads may write to those pages meanwhile and lose nothing.
inline void make_private(std::byte* first, std::size_t bytes, const descriptor& file, std::size_t offset) {
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  const std::size_t page_offset = offset % page;
  if (::mmap(first - page_offset, page_offset + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file.get(),
             static_cast<off_t>(offset - page_offset)) == MAP_FAILED)
    return;
  volatile std::byte* const range = first;
  for (std::size_t at = 0; at < bytes; at += page - ((offset + at) % page)) range[at] = std::byte{range[at]};
}

// Faults the pages in with one call, which is much cheaper than one fault for each. It does nothing before Linux 5.14.
inline void populate(std::byte* first, std::size_t bytes) {
  constexpr int for_writing = 23;  // MADV_POPULATE_WRITE
  ::madvise(first, bytes, for_writing);
}

// Divides shared memory that is still untouched into equal parts, and asks that part i be placed on `nodes[i]`, unless
// that is -1. The policy stays with the file. Failure is ignored, since containers often forbid mbind.
[[gnu::cold]] inline void prefer_numa_nodes(const descriptor& memory, std::size_t bytes, std::span<const int> nodes) {
  if (nodes.empty()) return;
  constexpr long preferred = 1;  // MPOL_PREFERRED
  const mapping whole = map(bytes, MAP_SHARED, memory.get());
  const std::size_t part = bytes / nodes.size();
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i] < 0) continue;
    const auto bit = static_cast<std::size_t>(nodes[i]);
    std::vector<unsigned long> mask((bit / 64) + 1);
    mask.back() = 1UL << (bit % 64);
    ::syscall(SYS_mbind, whole.get() + (i * part), part, preferred, mask.data(), (64 * mask.size()) + 1, 0L);
  }
}

inline descriptor try_create_memory() {
  return descriptor::from([] { return ::memfd_create("rondo", MFD_CLOEXEC); });
}

// RLIMIT_FSIZE applies to a memfd too, and growing one beyond it would raise SIGXFSZ.
inline std::size_t file_size_limit() {
  rlimit limit{};
  check(::getrlimit(RLIMIT_FSIZE, &limit), "read the limit on file sizes");
  return limit.rlim_cur;
}

inline descriptor create_memory(std::size_t bytes) {
  if (bytes > file_size_limit())
    fail(errc::transport, "cannot create ", bytes, " bytes of shared memory, because files are limited to ",
         file_size_limit(), "\nRaise the limit with ulimit -f, or set RONDO_TRANSPORT=tcp.");
  descriptor memory = try_create_memory();
  check(memory.get(), "create shared memory");
  check(::ftruncate(memory.get(), static_cast<off_t>(bytes)), "size shared memory");
  return memory;
}

// Maps the whole file, which must have `bytes` unless that is zero. Ranks that are threads of one process share one
// mapping, and so do a rank's communicators. That saves page tables, and lets ThreadSanitizer see that they touch the
// same memory.
[[gnu::cold]] inline mapping map_shared(const descriptor& memory, bool writable, std::size_t bytes = 0) {
  struct stat file{};
  check(::fstat(memory.get(), &file), "examine shared memory");
  if (bytes != 0 && std::cmp_not_equal(file.st_size, bytes))
    fail(errc::transport, "a peer shared ", file.st_size, " bytes of memory, not ", bytes);

  const std::scoped_lock guard{process_state::get().lock};
  // Clang 15 crashes on a std::map of these when it compiles for a GPU.
  static auto& by_inode = *new std::unordered_map<ino_t, std::weak_ptr<std::byte>>;
  static std::size_t next_sweep = 0;
  if (by_inode.size() > next_sweep) {
    std::erase_if(by_inode, [](const auto& entry) { return entry.second.expired(); });
    next_sweep = 2 * by_inode.size();
  }
  mapping mapped = by_inode[file.st_ino].lock();
  if (!mapped) mapped = map(static_cast<std::size_t>(file.st_size), MAP_SHARED, memory.get(), writable);
  by_inode[file.st_ino] = mapped;
  return mapped;
}

}  // namespace rondo::detail::os
