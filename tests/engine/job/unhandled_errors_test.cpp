// Failures that no call is left to throw: in a program's last call, in a dropped request, and in calls that never meet.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "support/hosts.hpp"
#include "support/programs.hpp"

namespace test {
namespace {

bool reports_wrong_output(const program_result& r) {
  return r.status == 65 && r.errors.find("rondo: error: ") != std::string::npos;
}

void drop_a_failing_request(rondo::communicator& world) {
  std::vector<float> data(8 + static_cast<std::size_t>(world.rank()));
  const rondo::request dropped = world.async().allreduce(data);
}

}  // namespace

TEST_CASE("a mismatch in the last call fails the job, however and in whatever order the ranks end", "[processes]") {
  const rondo::options path{.transport = GENERATE("shm", "tcp"), .log = "off"};
  const bool in_turn = GENERATE(false, true);
  const bool destroys = GENERATE(false, true);
  const milestone called;
  const shared<std::atomic<pid_t>> first;
  const auto results = run_programs(2, [&](const rondo::job& job) {
    rondo::communicator world{job, path};
    if (world.rank() == 0) *first = ::getpid();
    world.barrier();
    std::ignore = world.broadcast(world.rank(), world.rank());
    called.reach();
    called.await(2);
    if (in_turn && world.rank() == 1) wait_until([&] { return ::kill(*first, 0) != 0; });
    if (!destroys) std::exit(0);
  });
  INFO(all_errors(results));
  CHECK(std::ranges::any_of(results, reports_wrong_output));
  CHECK_THAT(all_errors(results),
             says("ranks disagree on call 2") && says("broadcast from 0") && says("broadcast from 1"));
}

TEST_CASE("a mismatch in the last call of a part is found after the part has ended", "[processes]") {
  const milestone ended;
  const auto results = run_programs(6, [&](const rondo::job& job) {
    rondo::communicator world{job};
    rondo::communicator part = world.split(world.rank() % 3);  // ranks 0 and 3 are not neighbours
    std::ignore = part.broadcast(7, world.rank() % 3 == 0 ? part.rank() : 0);
    ended.reach();
    ended.await(6);
  });
  INFO(all_errors(results));
  CHECK((reports_wrong_output(results[0]) || reports_wrong_output(results[3])));
  for (const std::size_t rank : {1U, 2U, 4U, 5U}) require_quiet_success(results[rank]);
}

TEST_CASE("a mismatch in the last call is found between hosts", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    const shared<std::atomic<int>> reports;
    const milestone called;
    const auto count = [&](const rondo::error& problem) { *reports += problem.code() == errc::mismatch ? 1 : 0; };
    expect_all(run_across(hosts, {0, 1}, {.on_unhandled = count}, [&](rondo::communicator& world) {
      world.barrier();
      std::ignore = world.broadcast(world.rank(), world.rank());
      called.reach();
      called.await(2);
    }));
    expect(*reports > 0);
  });
}

TEST_CASE("a dropped request that failed is printed, and the program finishes its work but not with 0", "[processes]") {
  const std::string ending = GENERATE("returns", "exits", "exits with 7", "prepares to exit");
  const auto results = run_programs(2, [&](const rondo::job& job) {
    expect(std::atexit([] { std::fputs("saved\n", stderr); }) == 0);
    rondo::communicator world{job};
    drop_a_failing_request(world);
    if (ending == "exits") std::exit(0);
    if (ending == "exits with 7") std::exit(7);
    if (ending == "prepares to exit") ::_exit(rondo::prepare_to_exit(0));
  });
  for (const program_result& r : results) {
    CHECK(r.status == (ending == "exits with 7" ? 7 : 65));
    CHECK_THAT(r.errors, says("nothing waited for its allreduce sum of") && says("ranks disagree on call 1"));
    if (ending != "prepares to exit") CHECK_THAT(r.errors, says("saved"));
  }
}

TEST_CASE("spawn returns the status of a rank that dropped a failed request", "[processes]") {
  CHECK(rondo::spawn(2, [](const rondo::job& job) {
          rondo::communicator world{job, {.on_log = [](rondo::log_level, std::string_view) {}}};
          drop_a_failing_request(world);
        }) == 65);
}

TEST_CASE("a collective that its communicator's end cut short is reported when its request is dropped", "[processes]") {
  const milestone ended;
  const auto results = run_programs(2, [&](const rondo::job& job) {
    std::array<int, 1> data{};
    rondo::request outlives;
    {
      rondo::communicator world{job};
      if (world.rank() == 1) return ended.await();
      outlives = world.async().allreduce(data);
    }
    ended.reach();
  });
  CHECK(reports_wrong_output(results[0]));
  require_quiet_success(results[1]);
}

TEST_CASE("an embedder takes over an unhandled failure, and a forked child does not inherit one", "[processes]") {
  require_quiet_success(run_programs(2, [](const rondo::job& job) {
    std::vector<rondo::error> taken;
    {
      rondo::communicator world{job, {.on_unhandled = [&](const rondo::error& problem) { taken.push_back(problem); }}};
      drop_a_failing_request(world);
    }
    expect(taken.size() == 1 && taken[0].code() == errc::mismatch && taken[0].ranks() == std::vector{0, 1});
  }));
  for (const program_result& r : run_programs(2, [](const rondo::job& job) {
         {
           rondo::communicator world{job};
           drop_a_failing_request(world);
         }
         if (::fork() == 0) std::exit(0);
         int status = -1;
         expect(::wait(&status) > 0 && status == 0);
       }))
    CHECK(reports_wrong_output(r));
}

TEST_CASE("a program that has had the error in any way is left in peace", "[processes]") {
  const std::string told_by = GENERATE("close", "check", "a callback", "its own abort", "its own exception");
  require_quiet_success(run_programs(2, [&](const rondo::job& job) {
    rondo::communicator world{job};
    std::vector<float> data(8 + static_cast<std::size_t>(world.rank()));
    if (told_by == "a callback") {
      const rondo::request r = world.async([](const std::exception_ptr& /*failure*/) {}).allreduce(data);
    } else if (told_by == "its own abort") {
      const rondo::request r = world.async().allreduce(data);
      world.abort("enough");
    } else if (told_by == "its own exception") {
      error_from([&] {
        const rondo::request r = world.async().allreduce(data);
        throw rondo::error{errc::aborted, "of the program's"};
      });
    } else {
      drop_a_failing_request(world);
      error_from([&] { told_by == "close" ? world.close() : world.check(); });
    }
  }));
}

TEST_CASE("a rank whose own results were right is left in peace when another fails", "[processes]") {
  const std::string other = GENERATE("expects more", "refuses the call", "makes one more call", "dies");
  const milestone sent;
  const milestone failed;
  const auto results = run_programs(2, [&](const rondo::job& job) {
    std::optional<rondo::communicator> world{job};
    std::array<int, 2> data{};
    const std::span one = std::span{data}.first(1);
    if (job.rank() == 0) {
      world->broadcast(one, 0);
      sent.reach();
      if (other == "makes one more call") return;
      failed.await();
      if (other == "dies") std::this_thread::sleep_for(300ms);  // to hear of it
      return;
    }
    sent.await();
    if (other == "expects more") error_from([&] { world->broadcast(data, 0); });
    if (other == "refuses the call") error_from([&] { world->broadcast(one, 9); });
    if (other == "makes one more call" || other == "dies") world->broadcast(one, 0);
    if (other == "makes one more call") error_from([&] { world->barrier(); });
    if (other != "dies") world.reset();
    failed.reach();
    if (other == "dies") ::_exit(0);
  });
  require_quiet_success(results);
}

TEST_CASE("a communicator's end cancels a receive in silence, and a send with a warning", "[processes]") {
  const milestone ended;
  const auto results = run_programs(3, [&](const rondo::job& job) {
    std::vector<char> data(16 << 20);
    {
      rondo::request pending;
      rondo::communicator world{job};
      if (world.rank() == 0) pending = world.async().recv(data, 2, 5);
      if (world.rank() == 1) pending = world.async().send(data, 2, 5);
      ended.reach();
      ended.await(world.rank() == 2 ? 5 : 3);
    }
    ended.reach();
  });
  require_quiet_success(results[0]);
  CHECK(results[1].status == 0);
  CHECK_THAT(results[1].errors, says("warning") && says("nothing waited for its send of 16777216"));
}

TEST_CASE("a batch that is never run is reported, unless an exception or a failure has come between") {
  std::vector<std::string> lines;
  std::array<int, 2> data{};
  auto world = std::make_optional<rondo::communicator>(
      rondo::options{.on_log = [&](rondo::log_level /*level*/, std::string_view line) { lines.emplace_back(line); }});
  const auto filled = [&] {
    auto batch = world->batch();
    batch.allreduce(data);
    batch.barrier();
    return batch;
  };
  filled().run();
  error_from([&] { filled().broadcast(data, 9); });
  CHECK(lines.empty());

  auto batch = filled();
  batch = filled();
  REQUIRE(lines.size() == 1);
  CHECK_THAT(lines[0], says("never ran a batch with allreduce sum of 2 int32 at") && says("and 1 more call"));
  world->abort("enough");
  world.reset();
  {
    const auto last = std::move(batch);
  }
  CHECK(lines.size() == 1);
}

TEST_CASE("a message that is never received is reported, whether it came before or after its receiver ended",
          "[processes]") {
  const rondo::options path{.transport = GENERATE("shm", "tcp")};
  const std::string sent = GENERATE("before", "after", "after the part", "to itself", "before exit");
  const milestone first_done;
  const auto results = run_programs(2, [&](const rondo::job& job) {
    std::optional<rondo::communicator> whole{std::in_place, job, path};
    std::optional<rondo::communicator> part{whole->split(0)};
    std::array<int, 4> data{};
    part->sendrecv(data, 1 - job.rank(), data, 1 - job.rank());
    whole->barrier();
    if (job.rank() == 0) {
      if (sent.starts_with("after")) first_done.await();
      part->send(data, sent == "to itself" ? 0 : 1, 9);
      if (!sent.starts_with("after")) first_done.reach();
    } else if (sent.starts_with("after")) {
      part.reset();
      if (sent == "after") whole.reset();
      first_done.reach();
    } else {
      first_done.await();
    }
    if (sent == "after the part") whole->barrier();
    if (sent == "before exit") std::exit(0);
  });
  CHECK_THAT(all_errors(results), says("a message of 16 bytes with tag 9 from rank 0") && says("was never received"));
  CHECK((results[0].status == 0 && results[1].status == 0));
}

TEST_CASE("a failed request that is never destroyed is reported at exit, and not through on_log", "[processes]") {
  const bool outlives = GENERATE(false, true);
  for (const program_result& r : run_programs(2, [&](const rondo::job& job) {
         std::vector<float> data(8 + static_cast<std::size_t>(job.rank()));
         std::optional<rondo::communicator> world{
             std::in_place, job, rondo::options{.on_log = [](rondo::log_level, std::string_view) { std::abort(); }}};
         const rondo::request kept = world->async().allreduce(data);
         wait_until([&] { return kept.ended(); });
         if (outlives) world.reset();
         std::exit(0);
       }))
    CHECK(reports_wrong_output(r));
}

TEST_CASE("a program that recovers from an error may give up its other communicators' calls", "[processes]") {
  const bool before_the_shrink = GENERATE(false, true);
  const auto results = run_programs(3, [&](const rondo::job& job) {
    std::array<int, 1> data{};
    rondo::request pending;
    rondo::communicator world{job};
    std::optional<rondo::communicator> part{world.split(0)};
    if (world.rank() == 2) ::_exit(0);
    pending = part->async().allreduce(data);
    error_from([&] { world.barrier(); });
    part.reset();
    if (before_the_shrink) pending = {};
    world = world.shrink();
    pending = {};
  });
  require_quiet_success(results);
}

TEST_CASE("a shrink discards the old communicator's messages without a warning", "[processes]") {
  require_quiet_success(run_programs(2, [](const rondo::job& job) {
    rondo::communicator world{job};
    if (world.rank() == 0) world.send(std::array{1}, 1);
    world = world.shrink();
  }));
}

}  // namespace test
