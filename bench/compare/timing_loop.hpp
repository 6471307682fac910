// The one timing loop for rondo and its peers: float, sum, in place, in an ordinary std::vector, back to back.
//
// usage: PROGRAM PROBE_FILE SIZE...
// Each line of output is: sample COLLECTIVE BYTES MICROSECONDS NANOSECONDS_BEFORE NANOSECONDS_AFTER
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <cstdio>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace compare {

template <class L>
concept library = requires(L& l, std::span<float> data) {
  { l.rank() } -> std::same_as<int>;
  { l.size() } -> std::same_as<int>;
  l.barrier();
  l.allreduce(data);
  l.broadcast(data, 0);
};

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
        for (int i = 0; i < trips; ++i, next_ += 2) {
          while (count_->load(std::memory_order_acquire) != next_) {
          }
          count_->store(next_ + 1, std::memory_order_release);
        }
      });
    return std::ranges::min(tries) / trips * 1e9;
  }

 private:
  std::atomic<std::uint64_t>* count_;
  std::uint64_t next_;
};

// The slowest rank's mean time for one call. The times meet through the library's own allreduce.
double seconds_per_call(library auto& ranks, int calls, auto call) {
  ranks.barrier();
  const double mine = seconds_taken([&] {
    for (int i = 0; i < calls; ++i) call(i);
  });
  std::vector<float> times(static_cast<std::size_t>(ranks.size()));
  times[static_cast<std::size_t>(ranks.rank())] = static_cast<float>(mine);
  ranks.allreduce(times);
  return static_cast<double>(std::ranges::max(times)) / calls;
}

void require_right_results(library auto& ranks, std::span<float> data) {
  const auto value = [](std::size_t i, int rank) {
    return static_cast<float>(static_cast<int>(i % 1009) * (rank + 1));
  };
  const auto trial = [&](auto call, int as_if_rank) {
    for (std::size_t i = 0; i < data.size(); ++i) data[i] = value(i + 1, ranks.rank());
    call();
    for (std::size_t i = 0; i < data.size(); ++i)
      if (data[i] != value(i + 1, as_if_rank)) throw std::runtime_error{"wrong result at element " + std::to_string(i)};
  };
  trial([&] { ranks.allreduce(data); }, (ranks.size() * (ranks.size() + 1) / 2) - 1);
  trial([&] { ranks.broadcast(data, ranks.size() - 1); }, ranks.size() - 1);
}

// Sums reach infinity while they are timed, which costs the same as any other add.
int run(library auto& ranks, std::span<char*> arguments) {
  if (arguments.size() < 3 || ranks.size() != 2)
    throw std::invalid_argument{"run this on two ranks, through compare.py"};
  distance_probe probe{arguments[1], ranks.rank()};
  const auto sample = [&](const char* collective, std::size_t bytes, auto call) {
    constexpr double batch_seconds = 0.01;
    double estimate = seconds_per_call(ranks, 2, call);
    if (estimate < batch_seconds) estimate = seconds_per_call(ranks, 8, call);
    const int calls = 2 * std::clamp(static_cast<int>(batch_seconds / 2 / estimate), 1, 10000);
    double before = probe.nanoseconds();
    for (int batch = 0; batch < 3; ++batch) {
      const double seconds = seconds_per_call(ranks, calls, call);
      const double after = probe.nanoseconds();
      if (ranks.rank() == 0)
        std::printf("sample %s %zu %.4f %.0f %.0f\n", collective, bytes, seconds * 1e6, before, after);
      before = after;
    }
  };
  for (const char* size : arguments.subspan(2)) {
    std::vector<float> data(std::stoul(size) / sizeof(float));
    require_right_results(ranks, data);
    sample("allreduce", data.size() * sizeof(float), [&](int /*call*/) { ranks.allreduce(data); });
    // The root rotates, so that one call cannot overlap the next.
    sample("broadcast", data.size() * sizeof(float), [&](int call) { ranks.broadcast(data, call % ranks.size()); });
  }
  ranks.barrier();
  return 0;
}

// For each library's `main`.
template <library Library>
int run_main(int argc, char** argv) try {
  Library ranks;
  return run(ranks, {argv, static_cast<std::size_t>(argc)});
} catch (const std::exception& problem) {
  std::fprintf(stderr, "%s\n", problem.what());
  return 1;
}

}  // namespace compare
