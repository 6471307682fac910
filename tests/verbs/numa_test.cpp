// A host with two real NUMA nodes. These run only in the guest of guest.sh, where processor N is on node N.
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <fstream>
#include <rondo/engine/shm/layout.hpp>
#include <set>

#include "support/command.hpp"
#include "support/fabrics.hpp"

namespace test {
namespace {

// The nodes that hold the pages of a rank's area, in this process's only workspace of that many ranks.
std::set<int> nodes_of_area(std::size_t rank, std::size_t ranks) {
  constexpr std::size_t area_bytes = rondo::detail::shm_layout{}.area_bytes();
  std::ifstream maps{"/proc/self/maps"};
  std::vector<std::uintptr_t> pages;
  for (std::string line; std::getline(maps, line);) {
    const std::uintptr_t first = std::stoull(line, nullptr, 16);
    if (line.find("memfd:rondo") == std::string::npos || line.find(" rw-s 00000000 ") == std::string::npos) continue;
    expect(pages.empty() && rank < ranks, "one workspace");
    for (std::size_t at = 0; at < area_bytes; at += 4096) pages.push_back(first + (rank * area_bytes) + at);
  }
  std::vector<int> nodes(pages.size());
  expect(::syscall(SYS_move_pages, 0, pages.size(), pages.data(), nullptr, nodes.data(), 0) == 0);
  std::erase_if(nodes, [](int node) { return node < 0; });  // not touched
  return {nodes.begin(), nodes.end()};
}

}  // namespace

TEST_CASE("a rank's shared pages lie on the NUMA node of most of their readers", "[numa]") {
  require_all(run_job(as::processes, 4, [](const rondo::job& job) {
    cpu_set_t own{};
    CPU_SET(job.rank() == 0 ? 0 : 1, &own);
    expect(::sched_setaffinity(0, sizeof own, &own) == 0);
    // Rank 0 has a processor to itself, so it is the first to touch its own area, and often the others' too. Left to
    // itself the kernel would put those pages on node 0.
    for (int trial = 0; trial < 10; ++trial) {
      rondo::communicator world{job};
      world.barrier();
      std::vector<int> data(100'000, 1);
      world.allreduce(data);
      expect(std::ranges::count(data, 4) == std::ssize(data));
      expect(nodes_of_area(static_cast<std::size_t>(world.rank()), 4) == std::set{1});
    }
  }));
}

TEST_CASE("rondo-run binds ranks to NUMA nodes, and they work in one group for each", "[numa]") {
  CHECK_THAT(
      output_of("rondo-run -n 4 --bind-to numa sh -c 'echo $RONDO_RANK $(grep Cpus_allowed_list /proc/self/status)'"
                " | sed 's/.*\\([0-9]\\) Cpus_allowed_list: /\\1:/' | sort | xargs"),
      Catch::Matchers::Equals("0:0 1:0 2:1 3:1\n"));
  const std::string log =
      output_of("RONDO_LOG=info rondo-run -n 18 --bind-to numa rondo-bench allreduce -b 64 -e 64K -f 32 -w 0 -n 1");
  expect_words(log, "groups by NUMA node: 2 (ranks 0-8; ranks 9-17)");
}

}  // namespace test
