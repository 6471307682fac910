// The ends of the range of counts and element sizes.
#include <sys/resource.h>

#include "support/ranks.hpp"

namespace test {

TEST_CASE("a count of 0 with null pointers succeeds, and the next call lines up", "[all_transports]") {
  const rondo::options path = GENERATE(from_range(every_path()));
  require_all(run_world(as::threads, 3, path, [](rondo::communicator& world) {
    world.allreduce(std::span<double>{});
    world.broadcast(std::span<double>{}, 1);
    expect(world.allreduce(world.rank()) == 3);
  }));
}

TEST_CASE("an element larger than a shared-memory slot is reduced too") {
  using big = std::array<int, 150'000>;
  require_all(run_world(as::threads, 3, {}, [](rondo::communicator& world) {
    std::vector<big> data(4);
    data[3].back() = world.rank() + 1;
    world.allreduce(data, [](big a, const big& b) {
      a.back() += b.back();
      return a;
    });
    expect(data[3].back() == 6);
  }));
}

TEST_CASE("2^31 + 5 bytes are right to the last, with under 32 MiB of extra memory", "[footprint]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  require_all(run_job(as::processes, 2, [&](const rondo::job& job) {
    const auto peak_kib = [] {
      rusage usage{};
      ::getrusage(RUSAGE_SELF, &usage);
      return usage.ru_maxrss;
    };
    constexpr std::size_t count = (std::size_t{1} << 31) + 5;
    constexpr std::size_t stride = 4093;
    std::vector<std::uint8_t> data(count, 1);
    const auto mark = [](std::size_t i) { return static_cast<std::uint8_t>(i / stride % 100); };
    for (std::size_t i = (count - 1) % stride; i < count; i += stride) data[i] = mark(i);
    const long before = peak_kib();

    rondo::communicator world{job, path};
    world.allreduce(data);
    if (world.rank() == 1) std::ranges::fill(data, 0);
    world.broadcast(data, 0);
    expect(peak_kib() - before < 32 << 10, text(peak_kib() - before, " KiB"));
    for (std::size_t i = (count - 1) % stride; i < count; i += stride) expect(std::exchange(data[i], 2) == 2 * mark(i));
    expect(data[0] == 2 && std::memcmp(data.data(), data.data() + 1, count - 1) == 0);
  }));
}

}  // namespace test
