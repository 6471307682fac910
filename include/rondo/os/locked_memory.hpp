// The limit on locked memory, `ulimit -l`, against which the kernel counts all memory that an RDMA adapter may access.
#pragma once

#include <sys/mman.h>
#include <sys/resource.h>

#include <cstdint>
#include <optional>
#include <rondo/os/syscall_error.hpp>

namespace rondo::detail::os {

// Raises the soft limit to the hard one. Returns it in bytes, or nothing if no limit applies to this process.
[[gnu::cold]] inline std::optional<std::uint64_t> raise_locked_memory_limit() {
  rlimit limit{};
  check(::getrlimit(RLIMIT_MEMLOCK, &limit), "read the limit on locked memory");
  limit.rlim_cur = limit.rlim_max;
  check(::setrlimit(RLIMIT_MEMLOCK, &limit), "raise the limit on locked memory");
  if (limit.rlim_cur == RLIM_INFINITY) return std::nullopt;

  // CAP_IPC_LOCK lifts the limit, but not inside a user namespace, so the kernel is asked. The mapping gets no pages.
  const std::size_t bytes = limit.rlim_cur + (1 << 20);
  void* const beyond =
      ::mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_LOCKED, -1, 0);
  if (beyond == MAP_FAILED) return limit.rlim_cur;
  ::munmap(beyond, bytes);
  return std::nullopt;
}

}  // namespace rondo::detail::os
