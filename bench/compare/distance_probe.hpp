// How far apart two ranks' cores are.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace compare {

inline double seconds_taken(auto action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count();
}

// A hypervisor may move two virtual cores in and out of one last-level cache at any moment, which changes every figure
// severalfold. The round trip of a cache line between two ranks shows which state a sample was taken in.
class distance_probe {
 public:
  distance_probe(const char* path, int rank) : next_{static_cast<std::uint64_t>(rank)} {
    const int fd = ::open(path, O_RDWR | O_CLOEXEC);
    void* const page = fd < 0 ? MAP_FAILED : ::mmap(nullptr, sizeof *count_, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (fd >= 0) ::close(fd);
    if (page == MAP_FAILED) throw std::runtime_error{std::string{"cannot map the probe file "} + path};
    count_ = static_cast<std::atomic<std::uint64_t>*>(page);
  }
  distance_probe(const distance_probe&) = delete;
  distance_probe& operator=(const distance_probe&) = delete;
  ~distance_probe() { ::munmap(count_, sizeof *count_); }

  double nanoseconds() {
    constexpr int trips = 256;
    std::array<double, 5> tries{};
    for (double& time : tries)
      time = seconds_taken([&] {
        for (int i = 0; i < trips; ++i) take_turn();
      });
    return std::ranges::min(tries) / trips * 1e9;
  }

  // A barrier that belongs to no library.
  void barrier() {
    take_turn();
    take_turn();
  }

 private:
  void take_turn() {
    while (count_->load(std::memory_order_acquire) != next_) {
    }
    count_->store(next_ + 1, std::memory_order_release);
    next_ += 2;
  }

  std::atomic<std::uint64_t>* count_;
  std::uint64_t next_;
};

}  // namespace compare
