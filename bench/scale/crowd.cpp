// One rank of a large job that starts, reduces 4 KiB and leaves. Rank 0 prints the median and the greatest of the bytes
// that a rank's sockets had carried by then, and the most descriptors that a rank held.
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cinttypes>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <rondo/api.hpp>
#include <stdexcept>
#include <vector>

namespace {

std::atomic<std::int64_t> socket_bytes = 0;

ssize_t counted(ssize_t result) {
  if (result > 0) socket_bytes += result;
  return result;
}

}  // namespace

// The linker's --wrap sends the library's calls here.
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {
decltype(::send) __real_send;
decltype(::recv) __real_recv;
decltype(::sendmsg) __real_sendmsg;
decltype(::recvmsg) __real_recvmsg;
ssize_t __wrap_send(int fd, const void* data, size_t bytes, int flags) {
  return counted(__real_send(fd, data, bytes, flags));
}
ssize_t __wrap_recv(int fd, void* data, size_t bytes, int flags) {
  return counted(__real_recv(fd, data, bytes, flags));
}
ssize_t __wrap_sendmsg(int fd, const msghdr* message, int flags) { return counted(__real_sendmsg(fd, message, flags)); }
ssize_t __wrap_recvmsg(int fd, msghdr* message, int flags) { return counted(__real_recvmsg(fd, message, flags)); }
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

int main() try {
  rondo::communicator world;
  std::vector data(1024, world.rank());
  world.allreduce(data, rondo::max);
  if (data != std::vector(1024, world.size() - 1)) throw std::runtime_error{"a wrong result"};
  const std::vector own{socket_bytes.load()};
  const std::ptrdiff_t descriptors =
      world.allreduce(std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {}), rondo::max);
  std::vector<std::int64_t> all(static_cast<std::size_t>(world.size()));
  world.gather(own, all, 0);
  std::ranges::sort(all);
  if (world.rank() == 0) std::printf("%" PRId64 " %" PRId64 " %td\n", all[all.size() / 2], all.back(), descriptors);
  world.close();
} catch (const std::exception& error) {
  std::fprintf(stderr, "scale-crowd: %s\n", error.what());
  return 1;
}
