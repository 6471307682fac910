// What a job of many hosts or many ranks costs in bytes and descriptors.
#include <sys/resource.h>

#include "support/hosts.hpp"

namespace test {
namespace {

struct metered_tcp : rondo::transport::tcp {
  using tcp::tcp;
  void send(rondo::transport::transfer& item) {
    bytes += item.label.bytes;
    tcp::send(item);
  }
  static inline std::uint64_t bytes = 0;
};

}  // namespace

TEST_CASE("ranks of a host share the bytes that one rank would put on the network", "[hosts]") {
  constexpr std::size_t count = 3 << 19;
  on_hosts(3, "10.1.0.", [](const network& hosts) {
    for (const int each : {1, 2, 4})
      expect_all(run_job(as::processes, 3 * each, [&](const rondo::job& local) {
        hosts.join(local.rank() / each);
        rondo::basic_communicator<rondo::transport::hybrid<metered_tcp>> world{
            rondo::job::at("10.1.0.1:29400", local.rank(), local.size()), {.secret = "test"}};
        std::vector<float> data(count);
        const auto own =
            std::span{data}.subspan(count / 3 / static_cast<std::size_t>(each) * static_cast<std::size_t>(local.rank()),
                                    count / 3 / static_cast<std::size_t>(each));
        const auto expect_sent = [&](std::size_t by_host) {
          const std::uint64_t sent = std::exchange(metered_tcp::bytes, 0);
          const std::uint64_t share = by_host / static_cast<std::size_t>(each);
          expect(sent == share, text(sent, " bytes for ", share, " with ", each, " a host"));
        };
        world.allreduce(data);
        expect_sent(4 * count * 4 / 3);
        world.reduce_scatter(data, own);
        expect_sent(4 * count * 2 / 3);
        world.allgather(own, data);
        expect_sent(4 * count * 2 / 3);
      }));
  });
}

// Whoever serves the rendezvous holds a socket for each rank, but only during start-up.
TEST_CASE("256 ranks start within the usual limit of descriptors, and then keep far fewer than one a peer",
          "[footprint]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  require_all(run_job(as::processes, 1, [&](const rondo::job& /*job*/) {
    const rlimit few{1024, 1024};
    expect(::setrlimit(RLIMIT_NOFILE, &few) == 0);
    const std::ptrdiff_t inherited = entries_in("/proc/self/fd");
    expect_all(run_world(as::processes, 256, path, [&](rondo::communicator& world) {
      std::vector<int> data(1000, world.rank());
      world.allreduce(data);
      expect(data.back() == 255 * 128);
      // The control mesh and the schedule each take about log2(n) connections, and a few descriptors are fixed.
      const std::ptrdiff_t most = world.allreduce(entries_in("/proc/self/fd") - inherited, rondo::max);
      expect(world.rank() != 0 || most <= 48, text("a rank holds ", most, " descriptors"));
    }));
  }));
}

}  // namespace test
