// rondo::allocator: its heap, and calls on its memory beside any other.
#include <sys/resource.h>

#include <fstream>
#include <map>
#include <rondo/os/procfs.hpp>

#include "support/call_case.hpp"
#include "support/ranks.hpp"

namespace test {
namespace {

template <class T>
using shared_vector = std::vector<T, rondo::allocator<T>>;

std::size_t resident_shared_bytes() {
  const std::string status = rondo::detail::os::read_file("/proc/self/status");
  return std::stoul(status.substr(status.find("RssShmem:") + 9)) << 10;
}

// One buffer of each kind of memory.
struct memories {
  memories(rondo::communicator& world, std::size_t bytes)
      : ordinary(bytes), local(bytes), collective{world.allocate<std::byte>(bytes)} {}

  std::byte* operator[](std::size_t kind) {
    return std::array{local.data(), ordinary.data(), collective.data()}.at(kind);
  }

  std::vector<std::byte> ordinary;
  shared_vector<std::byte> local;
  rondo::shared_array<std::byte> collective;
};

// It spoils both buffers at once afterwards, which shows on any peer that is still reading them.
void check_call(rondo::communicator& world, const call_case& what, std::byte* in, std::byte* out) {
  const call_case::part& mine = what.parts[static_cast<std::size_t>(world.rank())];
  const std::size_t in_bytes = mine.input.size();
  if (in == out) (in_bytes < mine.output_bytes ? in : out) += in_bytes != mine.output_bytes ? mine.offset : 0;
  std::ranges::copy(mine.input, what.kind == call::broadcast ? out : in);
  what.perform(world, world.rank(), {in, in_bytes / 4, what.what->element},
               {out, mine.output_bytes / 4, what.what->element});
  const oracle::bytes result(out, out + mine.output_bytes);
  std::fill_n(in, in_bytes, std::byte{0x55});
  std::fill_n(out, mine.output_bytes, std::byte{0x55});
  expect(!mine.expected || !oracle::first_difference(oracle::type::f32, result, *mine.expected),
         text("call ", static_cast<int>(what.kind), " of ", what.count, " elements"));
}

}  // namespace

TEST_CASE("every collective gives the oracle's bits, whichever memory each rank passes for each buffer") {
  const auto [ranks, count] =
      GENERATE(table<std::size_t, std::size_t>({{2, 2100}, {2, 140'003}, {3, 70'001}, {5, 9001}}));
  std::mt19937_64 random{count};
  std::vector<call_case> cases;
  for (const call kind : {call::broadcast, call::allreduce, call::reduce, call::scan, call::exscan,
                          call::reduce_scatter, call::allgather, call::gather, call::scatter, call::alltoall,
                          call::reduce_scatterv, call::allgatherv, call::gatherv, call::scatterv, call::alltoallv})
    cases.emplace_back(kind, combination_of(oracle::type::f32, oracle::op::sum), count, ranks, random() % ranks,
                       random);

  require_all(
      run_world(as::threads, static_cast<int>(ranks), {}, [&, bytes = 4 * count * ranks](rondo::communicator& world) {
        memories first{world, bytes};
        memories second{world, bytes};
        std::mt19937_64 own{static_cast<std::uint64_t>(world.rank())};
        for (const call_case& each : cases)
          for (std::size_t round = 0; round < 10; ++round) {
            std::byte* const in = first[round < 2 ? 0 : own() % 3];
            const bool in_place = each.kind < call::reduce_scatterv && (round < 2 ? round : own() % 2) == 1;
            check_call(world, each, in, in_place ? in : second[round < 2 ? 0 : own() % 3]);
          }
      }));
}

TEST_CASE("peers read a vector where it lies, and cannot write to it", "[processes]") {
  const call kind = GENERATE(call::broadcast, call::allreduce, call::reduce_scatter, call::allgather, call::alltoall);
  std::mt19937_64 random{static_cast<std::uint64_t>(kind)};
  const call_case what{kind, combination_of(oracle::type::f32, oracle::op::sum), 100'000, 2, 1, random};
  require_all(run_world(as::processes, 2, {}, [&](rondo::communicator& world) {
    shared_vector<std::byte> in(800'000);
    shared_vector<std::byte> out(800'000);
    check_call(world, what, in.data(), out.data());
    int read_only = 0;
    std::ifstream maps{"/proc/self/maps"};
    for (std::string line; std::getline(maps, line);)
      read_only += line.find(" r--s ") != std::string::npos && line.find("memfd:rondo") != std::string::npos ? 1 : 0;
    expect(world.rank() != 0 || read_only == 1);
  }));
}

TEST_CASE("blocks of any length, freed in any order, never overlap, and calloc's are zeros") {
  const auto seed = GENERATE(1U, 2U);
  std::mt19937 random{seed};
  std::map<char*, std::size_t> live;
  for (int step = 0; step < 1500; ++step) {
    if (live.size() > random() % 200) {
      const auto gone = std::next(live.begin(), static_cast<std::ptrdiff_t>(random() % live.size()));
      REQUIRE((gone->first[0] == 1 && gone->first[gone->second - 1] == 1));
      rondo::shared_free(gone->first);
      live.erase(gone);
      continue;
    }
    const std::size_t bytes = 1 + (random() % (1U << (random() % 24)));
    const bool zeroed = random() % 2 == 0;
    auto* const block = static_cast<char*>(zeroed ? rondo::shared_calloc(bytes) : rondo::shared_malloc(bytes));
    REQUIRE((bytes < 16 << 10 ? rondo::shared_size(block) == 0 : rondo::shared_size(block) >= bytes));
    REQUIRE((!zeroed || (block[0] == 0 && block[bytes / 4096 * 4096 / 2] == 0 && block[bytes - 1] == 0)));
    block[0] = block[bytes - 1] = 1;
    const auto added = live.emplace(block, bytes).first;
    REQUIRE((added == live.begin() || std::prev(added)->first + std::prev(added)->second <= block));
    REQUIRE((std::next(added) == live.end() || block + bytes <= std::next(added)->first));
  }
  for (const auto& [block, bytes] : live) rondo::shared_free(block);
  CHECK_THROWS_AS(shared_vector<double>{}.get_allocator().allocate(~std::size_t{0} / 4), std::bad_alloc);
}

TEST_CASE("a freed vector's pages go back to the system", "[footprint]") {
  const std::size_t before = resident_shared_bytes();
  auto large = std::make_unique<shared_vector<char>>(200 << 20);
  CHECK(resident_shared_bytes() >= before + (200 << 20));
  large.reset();
  CHECK(resident_shared_bytes() < before + (1 << 20));
}

TEST_CASE("where no memory can be shared, a vector gets ordinary memory", "[processes]") {
  require_all(run_world(as::processes, 2, {}, [](rondo::communicator& world) {
    const rlimit small{4096, 4096};
    if (world.rank() == 1) expect(::setrlimit(RLIMIT_FSIZE, &small) == 0);
    shared_vector<int> data(100'000, 1);
    expect((rondo::shared_size(data.data()) == 0) == (world.rank() == 1));
    world.allreduce(data);
    expect(std::ranges::count(data, 2) == 100'000);
  }));
}

TEST_CASE("a rank does not return with what it read from a vector that its owner had taken back and freed") {
  std::atomic<bool> armed = false;
  std::atomic<bool> held = false;
  std::atomic<bool> freed = false;
  const auto endings = run_job(as::threads, 2, [&](const rondo::job& job) {
    const auto hold = [&] {
      if (job.rank() == 0 && armed && !held.exchange(true)) wait_until([&] { return freed.load(); });
    };
    rondo::communicator world{job, {.on_idle = hold}};
    shared_vector<int> data(100'000);
    world.broadcast(data, 1);  // which maps the root's arena
    if (world.rank() == 0) {
      armed = true;
      return world.broadcast(data, 1);
    }
    wait_until([&] { return held.load(); });
    const std::jthread aborter{[&] {
      std::this_thread::sleep_for(100ms);
      world.abort("enough");
    }};
    error_from([&] { world.broadcast(data, 1); });
    data = shared_vector<int>(100'000, -1);
    freed = true;
  });
  require_ending(endings[0], "aborted", {1});
}

}  // namespace test
