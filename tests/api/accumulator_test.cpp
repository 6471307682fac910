// Accumulators in host memory.
#include "support/combinations.hpp"
#include "support/hosts.hpp"
#include "support/shared_parts.hpp"

namespace test {
namespace {

// Each case takes the next mode, and all reuse one accumulator.
void play(rondo::communicator& world, const std::vector<parts_case>& cases) {
  rondo::dynamic::accumulator mine{0, 1};
  for (std::size_t index = 0; index < cases.size(); ++index) {
    const parts_case& each = cases[index];
    const auto type = static_cast<rondo::dynamic::type>(each.type);
    const auto op = static_cast<rondo::dynamic::op>(each.op);
    mine.reset(each.range_of(world.rank()).first, each.total);
    for (const oracle::bytes& part : each.parts_of(world.rank())) mine.add({part.data(), each.count, type});
    oracle::bytes result(each.expected.size());
    const rondo::dynamic::span out{result.data(), each.count, type};
    if (index % 4 == 0) world.allreduce(mine, out, op);
    if (index % 4 == 1) world.within(1min).allreduce(mine, out, op);
    if (index % 4 == 2) world.async().allreduce(mine, out, op).wait();
    if (index % 4 == 3) {
      oracle::bytes again(result.size());
      auto batch = world.batch();
      batch.allreduce(mine, out, op);
      batch.allreduce(mine, rondo::dynamic::span{again.data(), each.count, type}, op);
      batch.run();
      expect(each.is_result(again), text("the oracle's bits twice in case ", index));
    }
    expect(each.is_result(result), text("the oracle's bits in case ", index));
  }
  expect(world.last_call() == cases.size() + (cases.size() / 4), "one number for each call");
}

rondo::accumulator<float> ones(part_range range, std::uint64_t total, std::size_t count = 3) {
  rondo::accumulator<float> mine{range.first, total};
  for (std::uint64_t part = 0; part < range.count; ++part) mine.add(std::vector(count, 1.F));
  return mine;
}

class counting_transport : public rondo::transport::tcp {
 public:
  using tcp::tcp;

  void send(rondo::transport::transfer& item) {
    sent += item.label.bytes;
    tcp::send(item);
  }

  static inline thread_local std::uint64_t sent = 0;
};

}  // namespace

TEST_CASE("an allreduce of accumulators gives the oracle's bits for every type, range and mode") {
  const int ranks = GENERATE(1, 2, 3, 4, 7);
  const std::vector cases = parts_cases(ranks, ranks == 3 ? 900'001 : 3001);
  for (const char* transport : {"shm", "tcp"})
    require_all(run_world(as::threads, ranks, {.transport = transport}, [&](auto& world) { play(world, cases); }));
}

TEST_CASE("accumulators on several hosts give the oracle's bits", "[hosts]") {
  const std::vector cases = parts_cases(5, 300'001);
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    expect_all(run_across(hosts, {0, 0, 1, 0, 1}, {}, [&](rondo::communicator& world) { play(world, cases); }));
  });
}

TEST_CASE("16 accumulated parts on 1 to 8 ranks send at most 1.5 times a plain allreduce's bytes, and their ranges") {
  const int ranks = GENERATE(range(1, 9));
  std::vector<std::uint64_t> bytes;
  require_all(run_job(as::threads, ranks, [&](const rondo::job& job) {
    rondo::basic_communicator<counting_transport> world{job, {.algorithm = "direct"}};
    std::vector<float> out(8400);
    const auto counted = [&](auto call) {
      counting_transport::sent = 0;
      call();
      const std::uint64_t all = world.allreduce(+counting_transport::sent);
      if (world.rank() == 0) bytes.push_back(all);
    };
    counted([&] { world.allreduce(out); });
    for (const bool longer_first : {false, true}) {
      const part_range own = even_ranges(ranks, 16, longer_first)[static_cast<std::size_t>(world.rank())];
      counted([&] { world.allreduce(ones(own, 16, out.size()), out); });
      expect(out == std::vector(out.size(), 16.F));
    }
  }));
  const auto n = static_cast<std::uint64_t>(ranks);
  const std::uint64_t ranges = n * (n - 1) * sizeof(part_range);
  REQUIRE(bytes[0] == 2 * (n - 1) * 8400 * sizeof(float));
  for (const std::uint64_t sent : {bytes[1], bytes[2]}) {
    CHECK(sent >= bytes[0]);
    CHECK(sent <= (bytes[0] * 3 / 2) + ranges);
  }
}

TEST_CASE("an accumulator takes at most 2 log2(total) buffers, and no more in later steps") {
  const std::uint64_t first = GENERATE(0U, 1U, 341U, 511U);
  rondo::detail::part_stack stack;
  const float part = 1;
  int allocated = 0;
  const auto allocate = [&](std::size_t /*bytes*/) {
    ++allocated;
    return std::make_shared<std::byte>();
  };
  std::vector<int> after_each_step;
  for (int step = 0; step < 2; ++step) {
    stack.reset(first, 1024);
    for (std::uint64_t added = first; added < 1023; ++added)
      stack.add(rondo::detail::view_of(std::span{&part, 1}), sizeof part, {}, allocate, [](const auto& /*task*/) {});
    after_each_step.push_back(allocated);
  }
  CHECK(after_each_step[0] <= 20);
  CHECK(after_each_step[1] == after_each_step[0]);
}

TEST_CASE("parts that are missing or held twice are a mismatch that names them") {
  struct fault {
    std::vector<part_range> ranges;
    std::string words;
    std::vector<int> blamed;
  };
  for (const fault& each : std::vector<fault>{
           {{{0, 2}, {2, 1}, {5, 3}}, "no rank has parts 3 to 4; rank 1", {1, 2}},
           {{{0, 4}, {3, 2}, {5, 3}}, "two ranks have part 3; rank 0", {0, 1}},
           {{{1, 4}, {5, 3}, {8, 0}}, "no rank has part 0; rank 0", {0}},
           {{{0, 0}, {0, 0}}, "no rank has parts 0 to 7\n", {0, 1}},
           {{{0, 7}}, "no rank has part 7; rank 0", {0}},
       }) {
    const auto endings = run_world(as::threads, static_cast<int>(each.ranges.size()), {}, [&](auto& world) {
      std::vector<float> out(3);
      world.allreduce(ones(each.ranges[static_cast<std::size_t>(world.rank())], 8), out);
    });
    require_all(endings, "mismatch", each.blamed);
    for (const ending& rank : endings)
      CHECK_THAT(rank.message,
                 says(each.words) && says("call 1, allreduce sum of 3 float32 in 8 parts at accumulator"));
  }
}

TEST_CASE("accumulators with different totals, or one against a plain allreduce, are a mismatch") {
  const bool plain = GENERATE(false, true);
  for (const ending& rank : run_world(as::threads, 2, {}, [&](rondo::communicator& world) {
         std::vector<float> out(3);
         if (world.rank() == 0) world.allreduce(ones({0, 1}, 2), out);
         if (world.rank() == 1 && plain) world.allreduce(out);
         if (world.rank() == 1 && !plain) world.allreduce(ones({1, 2}, 3), out);
       })) {
    CHECK(rank.how == "mismatch");
    CHECK_THAT(rank.message, says("3 float32 in 2 parts") && says(plain ? "3 float32 at" : "in 3 parts"));
  }
}

TEST_CASE("an accumulator is intact after a failed allreduce, and its survivors can take over the lost parts") {
  const parts_case all{oracle::type::f32, oracle::op::avg, 5000, even_ranges(3, 16)};
  require_all(run_world(as::threads, 3, {.log = "off"}, [&](rondo::communicator& world) {
    const auto add = [&](rondo::accumulator<float>& to, int rank) {
      for (const oracle::bytes& part : all.parts_of(rank))
        to.add(std::span{reinterpret_cast<const float*>(part.data()), all.count});
    };
    if (world.rank() == 2) return;
    rondo::accumulator<float> mine{all.range_of(world.rank()).first, 16};
    add(mine, world.rank());
    std::vector<float> out(all.count);
    expect(error_from([&] { world.allreduce(mine, out, rondo::avg); }).code() == errc::peer_lost);
    world = world.shrink();
    if (world.rank() == 1) add(mine, 2);
    world.allreduce(mine, out, rondo::avg);
    expect(all.is_result(std::as_bytes(std::span{out})));
  }));
}

TEST_CASE("an accumulator may go on while a batch or an async call has yet to read it") {
  require_all(run_world(as::threads, 2, {}, [&](rondo::communicator& world) {
    rondo::accumulator<float> mine{world.rank(), 2};
    std::array<float, 1> first{};
    std::array<float, 1> second{};
    mine.add(std::array{1.0F});
    auto batch = world.batch();
    batch.allreduce(mine, first);
    mine.reset();
    mine.add(std::array{1000.0F});
    batch.run();
    world.allreduce(mine, second);
    expect(first[0] == 2 && second[0] == 2000);
  }));
}

TEST_CASE("an accumulator refuses bad arguments with the cause, and stays usable") {
  require_all(run_world(as::threads, 1, {}, [](rondo::communicator& world) {
    const auto refuses = [](std::string_view words, const std::function<void()>& action) {
      const rondo::error refusal = error_from(action);
      expect(refusal.code() == errc::invalid_argument && mentions(refusal, words), refusal.what());
    };
    rondo::accumulator<float> mine = ones({0, 1}, 2);
    std::vector<float> out(3);
    refuses("a total of 1 to 16777216 parts, not 0", [&] { mine.reset(0, 0); });
    refuses("first part is -1, but must be from 0 to its total of 2", [&] { mine.reset(-1, 2); });
    refuses("part 1: it has 2 float32, but earlier parts have 3 float32", [&] { mine.add(std::array{1.F, 2.F}); });
    refuses("the input has 3 elements but the output has 2", [&] { world.allreduce(mine, std::span{out}.first(2)); });
    refuses("only sum and avg", [&] { world.allreduce(mine, out, rondo::dynamic::op::max); });
    mine.add(std::array{1.F, 2.F, 3.F});
    refuses("part 2: there are only 2 in all", [&] { mine.add(out); });
    expect(world.plan().allreduce(mine, out) == "copy: accumulator to output on this rank\n");

    const rondo::request pending = world.async().allreduce(rondo::accumulator<float>{std::move(mine)}, out);
    pending.wait();
    expect(out == std::vector{2.F, 3.F, 4.F} && world.last_call() == 3);
  }));
}

}  // namespace test
