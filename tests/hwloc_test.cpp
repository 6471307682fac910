// Machines of two sockets and eight GPUs, read from XML. In both, processor 0 is in package 0 and processor 1 in
// package 1.
#include <sched.h>

#include <rondo/hwloc.hpp>
#include <rondo/topology/locality_groups.hpp>
#include <set>

#include "support/hosts.hpp"

namespace test {
namespace {

constexpr const char* two_nodes = TOPOLOGIES "/two_sockets_eight_gpus.xml";
constexpr const char* four_nodes = TOPOLOGIES "/four_nodes_eight_gpus.xml";

void bind_this_thread(int processor) {
  cpu_set_t one{};
  CPU_SET(static_cast<std::size_t>(processor), &one);
  expect(::sched_setaffinity(0, sizeof one, &one) == 0, "processors 0 and 1 to be there");
}

}  // namespace

TEST_CASE("ranks on different cores get different GPUs, each with the NIC beside it") {
  const variable file{"HWLOC_XMLFILE", two_nodes};
  const rondo::machine m;
  const auto cores = m.parts(rondo::machine_level::core);
  REQUIRE((cores.size() == 8 && m.parts(rondo::machine_level::l3).size() == 4));
  std::string all;
  for (const std::vector<int>& core : cores) {
    const rondo::locality near = m.locate(core);
    all += text(near.package, near.numa_node, near.l3, " ", near.gpu, " ", near.nic, "\n");
  }
  CHECK(all ==
        "000 0000:10:00.0 ib0\n000 0000:11:00.0 ib0\n001 0000:12:00.0 ib1\n001 0000:13:00.0 ib1\n"
        "112 0000:90:00.0 ib2\n112 0000:91:00.0 ib2\n113 0000:92:00.0 ib3\n113 0000:93:00.0 ib3\n");
  const rondo::locality unbound = m.locate(std::array{0, 1});
  CHECK((unbound.package == -1 && unbound.numa_node == -1 && unbound.l3 == -1));
}

TEST_CASE("a fast NIC on the other package beats a slow one on this package") {
  const variable file{"HWLOC_XMLFILE", four_nodes};
  const rondo::machine m;
  std::set<std::string> gpus;
  for (const std::vector<int>& core : m.parts(rondo::machine_level::core)) {
    CHECK(m.locate(core).nic == "hsn0");
    gpus.insert(m.locate(core).gpu);
  }
  CHECK(gpus.size() == 8);
  CHECK(m.parts(rondo::machine_level::numa_node).size() == 4);
}

TEST_CASE("a topology file that cannot be read is an error") {
  const variable file{"HWLOC_XMLFILE", GENERATE("/nonexistent.xml", __FILE__)};
  CHECK_THAT(error_from([] { const rondo::communicator world; }).what(), says("cannot read HWLOC_XMLFILE="));
}

TEST_CASE("a large host reduces by groups, in the canonical order, if their ranks are consecutive") {
  const variable file{"HWLOC_XMLFILE", two_nodes};
  const bool interleaved = GENERATE(false, true);
  constexpr std::size_t size = 18;
  const auto value = [](std::size_t rank, std::size_t i) {
    return 1.0F / static_cast<float>((rank * 7) + (i % 1000) + 3);
  };
  require_all(run_job(as::threads, size, [&](const rondo::job& job) {
    const int package = interleaved ? job.rank() % 2 : job.rank() / 11;
    bind_this_thread(package);
    rondo::communicator world{job};
    const bool grouped = world.describe().find("groups by L3 cache: 2 (ranks 0-10; ranks 11-17)") != std::string::npos;
    expect(grouped != interleaved && world.locality().package == package, world.describe());
    expect(world.locality().gpu == (package == 0 ? "0000:10:00.0" : "0000:90:00.0"));
    for (const std::size_t count : {1U, 200'000U}) {
      std::vector<float> data(count);
      for (std::size_t i = 0; i < count; ++i) data[i] = value(static_cast<std::size_t>(job.rank()), i);
      std::vector<float> at_root(count);
      world.reduce(data, at_root, 17);
      world.broadcast(at_root, 17);
      world.allreduce(data);
      expect(data == at_root);
      for (std::size_t i = 0; i < count; i += 997) {
        std::array<float, size> column{};
        for (std::size_t rank = 0; rank < size; ++rank) column[rank] = value(rank, i);
        expect(data[i] == rondo::fold(column));
      }
    }
  }));
}

TEST_CASE("a rank's shared-memory region lies on the NUMA node of most of its readers") {
  const auto homes = [](const std::vector<int>& nodes) {
    std::vector<rondo::locality> ranks(nodes.size());
    for (std::size_t i = 0; i < nodes.size(); ++i) ranks[i].numa_node = nodes[i];
    return rondo::detail::preferred_numa_nodes(ranks);
  };
  CHECK(homes({0, 1}) == std::vector{1, 0});
  CHECK(homes({0, 0, 0, 1}) == std::vector{0, 0, 0, 0});
  CHECK(homes({0, 0, 1, 1}) == std::vector{1, 1, 0, 0});
  CHECK(homes({0, 0, 0, 1, 1}) == std::vector{0, 0, 0, 0, 0});
  CHECK(homes({1, 1}) == std::vector{-1, -1});
  CHECK(homes({-1, -1}) == std::vector{-1, -1});
}

TEST_CASE("a rank is reached through its nearest NIC", "[hosts]") {
  const variable file{"HWLOC_XMLFILE", two_nodes};
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    hosts.ip(1, "link add ib0 type veth peer name ib2");
    for (const int nic : {0, 2}) {
      hosts.ip(1, text("address add 10.1.0.", 100 + nic, "/32 dev ib", nic));
      hosts.ip(1, text("link set ib", nic, " up"));
    }
    for (const int package : {0, 1}) {
      bind_this_thread(package);
      expect_all(run_across(hosts, {0, 1}, {}, [&](rondo::communicator& world) {
        expect(world.allreduce(1) == 2 && world.locality().nic == (world.rank() == 0 ? "" : text("ib", 2 * package)));
        const std::string look = text("ss -Htn state established dst 10.1.0.", 100 + (2 * package), " | grep -q .");
        expect(world.rank() == 1 || std::system(look.c_str()) == 0, look);  // NOLINT(*-command-processor)
        world.barrier();
      }));
    }
  });
}

}  // namespace test
