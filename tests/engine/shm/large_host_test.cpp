// Hosts of many ranks: the tree's results, what a barrier reads, and what a communicator's memory costs.
#include <sys/mman.h>
#include <sys/prctl.h>

#include <fstream>
#include <rondo/engine/shm/layout.hpp>
#include <rondo/topology/locality_groups.hpp>

#include "support/combinations.hpp"
#include "support/ranks.hpp"

namespace test {
namespace {

struct workspace_mapping {
  std::uintptr_t first = 0;
  std::size_t bytes = 0, resident_bytes = 0;
};

// The longest first.
std::vector<workspace_mapping> mapped_workspaces() {
  std::vector<workspace_mapping> found;
  std::ifstream smaps{"/proc/self/smaps"};
  bool is_ours = false;
  for (std::string line; std::getline(smaps, line);) {
    if (line.find("memfd:rondo") != std::string::npos) {
      const std::uintptr_t first = std::stoull(line, nullptr, 16);
      found.push_back({first, std::stoull(line.substr(line.find('-') + 1), nullptr, 16) - first});
      is_ours = true;
    }
    if (line.starts_with("Rss:") && std::exchange(is_ours, false))
      found.back().resident_bytes = std::stoull(line.substr(4)) << 10;
  }
  std::ranges::sort(found, std::greater{}, &workspace_mapping::bytes);
  return found;
}

// In how many ranks' areas this process has a page mapped. The kernel maps a few neighbours of a page that is touched,
// so it may be more than were read.
int areas_touched(const workspace_mapping& whole, std::size_t ranks) {
  std::vector<std::uint64_t> pages(whole.bytes / 4096);
  std::ifstream map{"/proc/self/pagemap", std::ios::binary};
  map.seekg(static_cast<std::streamoff>(whole.first / 4096 * 8));
  expect(map.read(reinterpret_cast<char*>(pages.data()), std::ssize(pages) * 8).good());
  int touched = 0;
  for (std::size_t rank = 0, each = pages.size() / ranks; rank < ranks; ++rank)
    touched +=
        std::ranges::any_of(std::span{pages}.subspan(rank * each, each), [](auto page) { return page >> 63 != 0; }) ? 1
                                                                                                                    : 0;
  return touched;
}

}  // namespace

TEST_CASE("a tree's levels end where a cache or a NUMA node does") {
  const auto spans = [](int ranks, int per_cache, int per_node) {
    std::vector<rondo::locality> places(static_cast<std::size_t>(ranks));
    for (int rank = 0; rondo::locality & place : places) {
      if (per_cache != 0) place.l3 = rank / per_cache;
      if (per_node != 0) place.numa_node = rank / per_node;
      ++rank;
    }
    return rondo::detail::tree_spans(places);
  };
  CHECK(spans(16, 4, 8).empty());
  CHECK(spans(192, 0, 0) == std::vector{1, 8, 64, 256});
  CHECK(spans(128, 4, 16) == std::vector{1, 4, 16, 128});
  CHECK(spans(192, 8, 96) == std::vector{1, 8, 32, 256});
  CHECK(spans(48, 6, 0) == std::vector{1, 8, 64});  // six ranks are no subtree of the canonical order
}

TEST_CASE("on a large host, reductions up the tree and by groups give the oracle's bits", "[processes]") {
  const auto ranks = GENERATE(std::size_t{17}, std::size_t{41}, std::size_t{65});
  for (const auto& [type, count] :
       {std::pair{oracle::type::f32, 2048U}, {oracle::type::bf16, 33U}, {oracle::type::f32, 20'001U}}) {
    const combination& how = combination_of(type, oracle::op::avg);
    std::vector<oracle::bytes> inputs(ranks);
    for (std::size_t rank = 0; rank < ranks; ++rank) inputs[rank] = oracle::random_elements(type, count, rank);
    const oracle::bytes expected = oracle::reduce(type, how.op, inputs);
    require_all(run_world(as::processes, static_cast<int>(ranks), {}, [&, length = count](rondo::communicator& world) {
      const oracle::bytes& mine = inputs[static_cast<std::size_t>(world.rank())];
      for (int root = 0; root < 12; ++root) {
        oracle::bytes data = mine;
        how.allreduce(world, data.data(), data.data(), length);
        expect(!oracle::first_difference(how.type, data, expected));
        world.reduce(rondo::dynamic::const_span{mine.data(), length, how.element},
                     rondo::dynamic::span{data.data(), length, how.element}, root, how.operation);
        expect(!oracle::first_difference(how.type, data, expected));
      }
    }));
  }
}

TEST_CASE("on 192 ranks a barrier reads from a few ranks, and a communicator takes at most 128 MiB", "[footprint]") {
  require_all(run_job(as::processes, 192, [](const rondo::job& job) {
    expect(::prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0);
    rondo::communicator world{job};
    world.barrier();
    const std::vector<workspace_mapping> mapped = mapped_workspaces();  // the host's, and that of a group of 16
    expect(mapped.size() == 2 && mapped[0].bytes + (12 * mapped[1].bytes) <= 128 << 20);
    expect(::madvise(std::bit_cast<void*>(mapped[0].first), mapped[0].bytes, MADV_DONTNEED) == 0);
    for (int i = 0; i < 20; ++i) world.barrier();
    const int others = areas_touched(mapped[0], 192) - 1;
    const double mean = world.allreduce(static_cast<double>(others), rondo::avg);
    if (world.rank() == 0)
      std::printf("a rank reads from %.2f others, of %zu MiB\n", mean,
                  (mapped[0].bytes + (12 * mapped[1].bytes)) >> 20);
    expect(mean > 1 && mean <= 8, std::to_string(mean));
  }));
}

TEST_CASE("a communicator's memory is taken as it is used", "[footprint]") {
  require_all(run_world(as::processes, 2, {}, [](rondo::communicator& world) {
    std::vector<float> data(257);
    for (int i = 0; i < 10; ++i) world.allreduce(data);
    expect(mapped_workspaces().at(0).resident_bytes < 256 << 10);
  }));
}

}  // namespace test
