// rondo::state, the loop of an elastic job.
#include <csignal>
#include <cstring>

#include "support/joining.hpp"

namespace test {
namespace {

// A part that is no buffer.
struct diary {
  std::string words;

  [[nodiscard]] std::string save() const { return words; }
  void load(std::span<const std::byte> bytes) {
    words.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
};

// Each step changes every part before its collective, so a step that is repeated without a rollback shows.
struct model {
  std::uint64_t sum = 0;
  std::vector<std::uint64_t> steps;
  diary notes;

  void take_step(rondo::communicator& world, std::uint64_t step) {
    sum += step;
    steps.push_back(step);
    notes.words += text(step, " ");
    world.barrier();
  }

  void expect_steps(std::uint64_t count) const {
    std::string words;
    for (std::uint64_t step = 0; step < count; ++step) {
      expect(steps.at(step) == step);
      words += text(step, " ");
    }
    expect(sum == count * (count - 1) / 2 && steps.size() == count && notes.words == words);
  }
};

}  // namespace

TEST_CASE("a state rolls back and goes on when ranks die, also in the last step", "[processes]") {
  const std::uint64_t commit_every = GENERATE(1U, 7U);
  const auto endings = run_world(as::processes, 4, {.interface = "lo"}, [&](rondo::communicator& world) {
    const int number = world.rank();
    model own;
    std::vector<int> sizes;
    rondo::state state{world, own.sum, own.steps, own.notes};
    state.commit_every = commit_every;
    state.on_change = [&] { sizes.push_back(world.size()); };
    state.run(20, [&](std::uint64_t step) {
      if (number == 0 && step == 10) ::raise(SIGKILL);
      own.take_step(world, step);
      if (number == 2 && step == 19) ::raise(SIGKILL);
    });
    own.expect_steps(20);
    expect(state.step == 20 && sizes == std::vector{4, 3, 2} && world.allreduce(number) == 4);
  });
  require_all({endings[1], endings[3]});
}

TEST_CASE("newcomers get the state, and carry on when all the first members have died", "[processes]") {
  const auto endings = run_growing(as::processes, 2, 2, {}, [&](const auto& job, const auto& options, int number) {
    rondo::communicator world{job, options};
    model own;
    int steps_with_all = 0;
    rondo::state state{world, own.sum, own.steps, own.notes, steps_with_all};
    state.run(~std::uint64_t{0} / 4, [&](std::uint64_t step) {
      own.take_step(world, step);
      std::this_thread::sleep_for(1ms);
      if (world.size() == 4 || steps_with_all != 0) ++steps_with_all;
      if (number < 2 && steps_with_all == 3) ::raise(SIGKILL);
      return steps_with_all < 10;
    });
    own.expect_steps(state.step);
    expect(world.size() == 2 && steps_with_all == 10);
  });
  require_all({endings[2], endings[3]});
}

TEST_CASE("all ranks start from the state of the one that is furthest, or else of rank 0") {
  const std::uint64_t resumed_at = GENERATE(0U, 5U);
  require_all(run_world(as::threads, 3, {.interface = "lo"}, [&](rondo::communicator& world) {
    std::array<int, 2> values{world.rank(), 0};
    rondo::state state{world, values};
    if (world.rank() == 2) state.step = resumed_at;
    state.run(8, [&](std::uint64_t /*step*/) { ++values[1]; });
    expect(values == (resumed_at == 0 ? std::array{0, 8} : std::array{2, 3}));
  }));
}

TEST_CASE("a newcomer that does not fit leaves with the cause, and the job goes on") {
  const std::array causes{"12 bytes on this rank, and 8 in the job", "would run until step 5", "commit_every is 3",
                          "disagree", "disagree"};
  const unsigned mistake = GENERATE(0U, 1U, 2U, 3U, 4U);
  const shared<std::atomic<bool>> has_left;
  const auto endings = run_growing(as::threads, 2, 1, {}, [&](const auto& job, const auto& options, int number) {
    const auto makes = [&](unsigned which) { return number == 2 && mistake == which; };
    rondo::communicator world{job, options};
    std::array<int, 3> values{};
    std::span part = std::span{values}.first(makes(0) ? 3 : 2);
    rondo::state state{world, part};
    if (makes(2)) state.commit_every = 3;
    try {
      if (makes(3)) world.barrier();
      state.run(makes(1) ? 5 : 1'000'000'000, [&](std::uint64_t /*step*/) {
        std::this_thread::sleep_for(1ms);
        if (makes(4)) world.barrier();
        return world.allreduce(*has_left ? 1 : 0) == 0;
      });
    } catch (const rondo::error&) {
      *has_left = true;
      throw;
    }
    expect(world.size() == 2);
  });
  require_all({endings[0], endings[1]});
  CHECK_THAT(endings[2].message, says(causes.at(mistake)));
}

// Rank 3 is rank 1 of its part, so the error that names it must not make rank 1 of the job leave.
TEST_CASE("a state goes on with all survivors after a failure in a smaller communicator", "[processes]") {
  const bool dies = GENERATE(false, true);
  const auto endings = run_world(as::processes, 4, {.interface = "lo"}, [&](rondo::communicator& world) {
    const int number = world.rank();
    bool has_failed = false;
    model own;
    rondo::state state{world, own.sum, own.steps, own.notes};
    state.run(6, [&](std::uint64_t step) {
      rondo::communicator part = world.split(world.rank() % 2);
      world.barrier();
      if (number == 3 && step == 3 && !std::exchange(has_failed, true)) {
        if (dies) ::raise(SIGKILL);
        part.abort("once");
      }
      part.barrier();
      own.take_step(world, step);
    });
    own.expect_steps(6);
    expect(world.size() == (dies ? 3 : 4));
  });
  require_all({endings[0], endings[1], endings[2]});
}

TEST_CASE("a state does not hide a mismatch, or an error that keeps coming") {
  require_all(run_world(as::threads, 2, {.interface = "lo"},
                        [](rondo::communicator& world) {
                          rondo::state{world}.run(3, [&](std::uint64_t /*step*/) {
                            std::vector<int> data(static_cast<std::size_t>(world.rank()) + 1);
                            world.allreduce(data);
                          });
                        }),
              "mismatch", {0, 1});
  require_all(run_world(as::threads, 1, {.interface = "lo"}, [](rondo::communicator& world) {
    int tries = 0;
    const auto always_late = [&](std::uint64_t /*step*/) { throw rondo::error{errc::timeout, text("try ", ++tries)}; };
    expect(error_from([&] { rondo::state{world}.run(3, always_late); }).message() == "try 5");
  }));
}

TEST_CASE("a newcomer does not start afresh when the state has died with the members", "[processes]") {
  const auto endings = run_growing(as::processes, 1, 1, {}, [&](const auto& job, const auto& options, int number) {
    rondo::communicator world{job, options};
    if (number == 0) {
      world.open();
      grow_to(world, 2);
      world.open();
      ::raise(SIGKILL);
    }
    rondo::state{world}.run(3, [](std::uint64_t /*step*/) {});
  });
  require_ending(endings[1], "peer_lost");
  CHECK_THAT(endings[1].message, says("every rank that had the job's state was lost"));
}

TEST_CASE("the hash of a state depends on every byte, and on the length") {
  std::vector<std::byte> bytes(100);
  std::vector<std::uint64_t> hashes;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    hashes.push_back(rondo::detail::hash_of(std::span{bytes}.first(i)));
    bytes[i] = std::byte{128};
    hashes.push_back(rondo::detail::hash_of(bytes));
    bytes[i] = {};
  }
  std::ranges::sort(hashes);
  CHECK(std::ranges::adjacent_find(hashes) == hashes.end());
}

}  // namespace test
