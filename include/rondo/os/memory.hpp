// Mapped memory. What is shared has no name (memfd), so it needs no room in /dev/shm and cannot outlive its users.
#pragma once

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <rondo/os/descriptor.hpp>
#include <utility>
#include <vector>

namespace rondo::detail::os {

// Points to the first byte. The last owner unmaps.
using mapping = std::shared_ptr<std::byte>;

[[gnu::cold]] inline mapping map(std::size_t bytes, int flags, int fd, std::size_t offset = 0) {
  void* const at = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, fd, static_cast<off_t>(offset));
  if (at == MAP_FAILED) fail_to(text("map ", bytes, " bytes"), errno);
  ::madvise(at, bytes, MADV_HUGEPAGE);  // a hint that the kernel is free to refuse
  return {static_cast<std::byte*>(at), [bytes](std::byte* first) { ::munmap(first, bytes); }};
}

inline mapping map_private(std::size_t bytes) { return map(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1); }

// Turns the pages around some shared bytes, which lie at `offset` in `file`, into copies that only this mapping sees.
// Other threads may be writing to those pages meanwhile, and lose nothing.
[[gnu::cold]] inline void make_private(std::byte* first, std::size_t bytes, const descriptor& file,
                                       std::size_t offset) {
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  const std::size_t lead = offset % page;
  if (::mmap(first - lead, lead + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, file.get(),
             static_cast<off_t>(offset - lead)) == MAP_FAILED)
    return;
  volatile std::byte* const own = first;
  for (std::size_t at = 0; at < bytes; at += page - ((offset + at) % page)) own[at] = std::byte{own[at]};
}

// Makes the pages present at once, which costs a fraction of faulting them in one by one. It needs Linux 5.14.
[[gnu::cold]] inline void populate(std::byte* first, std::size_t bytes) {
  constexpr int for_writing = 23;  // MADV_POPULATE_WRITE
  ::madvise(first, bytes, for_writing);
}

// A hint for pages that nobody has touched yet. Containers often forbid it.
[[gnu::cold]] inline void prefer_numa_node(std::byte* first, std::size_t bytes, int node) {
  constexpr long preferred = 1;  // MPOL_PREFERRED
  std::array<unsigned long, 16> nodes{};
  const auto bit = static_cast<std::size_t>(node);
  if (bit >= 64 * nodes.size()) return;
  nodes[bit / 64] = 1UL << (bit % 64);
  ::syscall(SYS_mbind, first, bytes, preferred, nodes.data(), (64 * nodes.size()) + 1, 0L);
}

inline descriptor try_create_memory() {
  return descriptor::from([] { return ::memfd_create("rondo", MFD_CLOEXEC); });
}

[[gnu::cold]] inline descriptor create_memory(std::size_t bytes) {
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur)  // or SIGXFSZ would kill us
    fail(errc::transport, "cannot create ", bytes, " bytes of shared memory, because files are limited to ",
         limit.rlim_cur, "\nRaise the limit with ulimit -f, or set RONDO_TRANSPORT=tcp.");
  descriptor memory = try_create_memory();
  check(memory.get(), "create shared memory");
  check(::ftruncate(memory.get(), static_cast<off_t>(bytes)), "size shared memory");
  return memory;
}

// Ranks that are threads of one process get one mapping between them. That saves page tables, and lets
// ThreadSanitizer see that they touch the same memory.
[[gnu::cold]] inline mapping map_shared(const descriptor& memory, std::size_t bytes) {
  struct stat file{};
  check(::fstat(memory.get(), &file), "examine shared memory");
  if (std::cmp_not_equal(file.st_size, bytes))
    fail(errc::transport, "a peer shared ", file.st_size, " bytes of memory, not ", bytes);

  struct entry {
    ino_t inode;
    std::weak_ptr<std::byte> mapped;
  };
  const std::scoped_lock guard{process::get().lock};
  static auto& known = *new std::vector<entry>;
  std::erase_if(known, [](const entry& e) { return e.mapped.expired(); });
  for (const entry& e : known)
    if (mapping existing = e.inode == file.st_ino ? e.mapped.lock() : nullptr) return existing;
  mapping fresh = map(bytes, MAP_SHARED, memory.get());
  known.push_back({.inode = file.st_ino, .mapped = fresh});
  return fresh;
}

}  // namespace rondo::detail::os
