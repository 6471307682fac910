// Facts about this host: its name, network namespace, memory size and CPU affinity. Also random bytes from the kernel.
#pragma once

#include <fcntl.h>
#include <sched.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <rondo/os/descriptor.hpp>
#include <string>

namespace rondo::detail::os {

inline std::string random_bytes(std::size_t count) {
  std::string bytes(count, '\0');
  for (std::size_t filled = 0; filled < count;) {
    const ssize_t more = ::getrandom(&bytes[filled], count - filled, 0);
    if (more >= 0 || errno != EINTR) filled += static_cast<std::size_t>(check(more, "get random bytes"));
  }
  return bytes;
}

inline std::string host_name() {
  std::array<char, 256> name{};
  return ::gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "unknown";
}

// The boot id and the network namespace's inode. Different values prove that two processes cannot share a Unix socket.
// Equal values are only a hint: cloned virtual machines have them, and so do containers without /proc.
inline std::string network_identity() {
  std::array<char, 37> boot{};
  const auto file = descriptor::from([] { return ::open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC); });
  if (!file || ::read(file.get(), boot.data(), boot.size() - 1) < 0) boot = {};
  struct stat net_namespace{};
  if (::stat("/proc/thread-self/ns/net", &net_namespace) != 0) net_namespace = {};
  return text(boot.data(), "/", net_namespace.st_ino);
}

// One bit for each processor that this thread may run on. Empty if unknown.
inline std::string affinity_mask() {
  std::array<cpu_set_t, 8> sets{};
  if (::sched_getaffinity(0, sizeof sets, sets.data()) != 0) return "";
  std::string mask{reinterpret_cast<const char*>(sets.data()), sizeof sets};
  mask.erase(mask.find_last_not_of('\0') + 1);
  return mask;
}

inline std::uint64_t memory_and_swap() {
  struct sysinfo info{};
  check(::sysinfo(&info), "read the size of memory");
  return (std::uint64_t{info.totalram} + info.totalswap) * info.mem_unit;
}

}  // namespace rondo::detail::os
