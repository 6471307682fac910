// The ways to join a job. The tests start their ranks with spawn, ignore the job that it gives them, and make their
// own.
#include <barrier>

#include "support/file_store.hpp"
#include "support/hosts.hpp"
#include "support/reserved_port.hpp"

namespace test {
namespace {

void join_and_sum(const rondo::job& job, const rondo::options& options = {}) {
  rondo::communicator world{job, options};
  expect(world.rank() == job.rank() && world.allreduce(world.rank() + 1) == job.size() * (job.size() + 1) / 2);
}

}  // namespace

TEST_CASE("with no launcher a process is a job of one") {
  rondo::communicator world;
  CHECK(world.rank() == 0);
  CHECK(world.size() == 1);
  CHECK(world.allreduce(2.5, rondo::avg) == 2.5);
}

TEST_CASE("the RONDO variables describe a job by hand", "[processes]") {
  const reserved_port port;
  require_all(run_job(as::processes, 3, [&](const rondo::job& local) {
    const variable rank{"RONDO_RANK", text(" ", local.rank())};
    const variable size{"RONDO_SIZE", "3"};
    const variable address{"RONDO_RENDEZVOUS", text("localhost:", port.address.port)};
    if (local.rank() == 0) std::this_thread::sleep_for(100ms);  // the workers come first
    join_and_sum(rondo::job::detect());
  }));
}

TEST_CASE("half an environment or a bad one is an error and never a job of one") {
  const auto [rank, size, address, expected_text] = GENERATE(table<const char*, const char*, const char*, const char*>(
      {{"0", "", "", "RONDO_SIZE is not"},
       {"", "2", "a:1", "RONDO_RANK is not"},
       {"0", "2", "", "RONDO_RENDEZVOUS is not"},
       {"2", "2", "a:1", "RONDO_RANK=\"2\": expected a number from 0 to 1"},
       {"0", "two", "a:1", "RONDO_SIZE=\"two\""},
       {"0", "2", "node0", "expected host:port"},
       {"0", "2", "fd00::1:29400", "expected host:port"},
       {"0", "2", "node0:65536", "expected host:port"}}));
  const variable a{"RONDO_RANK", rank};
  const variable b{"RONDO_SIZE", size};
  const variable c{"RONDO_RENDEZVOUS", address};
  CHECK_THROWS_WITH(rondo::job::detect(), says(expected_text));
}

TEST_CASE("bad arguments to the job's makers are refused") {
  CHECK_THROWS_WITH(rondo::job::at("localhost:1", 2, 2), says("ranks 0 to 1, not 2"));
  CHECK_THROWS_WITH(rondo::job::at("localhost:1", 0, 0), says("ranks, not 0"));
  CHECK_THROWS_WITH(rondo::job::from_id("rondo-0123", 0, 2), says("job::make_id"));
  CHECK_THROWS_WITH(rondo::job::from_allgather(0, 2, nullptr), says("needs a function"));
  CHECK_THROWS_WITH(rondo::job::from_store(0, 2, nullptr, nullptr), says("needs both"));
  const auto too_few = [](std::string_view mine) { return std::vector{std::string{mine}}; };
  CHECK_THROWS_WITH(rondo::communicator{rondo::job::from_allgather(0, 2, too_few)},
                    says("returned 1 strings for a job of 2"));
}

TEST_CASE("one address serves fifty jobs in a row") {
  const reserved_port port;
  require_all(run_job(as::threads, 3, [&](const rondo::job& local) {
    for (int i = 0; i < 50; ++i) join_and_sum(rondo::job::at(port.address.to_string(), local.rank(), 3));
  }));
}

TEST_CASE("an id can be joined again, also after a failure") {
  const std::string id = rondo::job::make_id();
  require_all(run_job(as::threads, 3, [&](const rondo::job& local) {
    const rondo::job job = rondo::job::from_id(id, local.rank(), 3);
    rondo::communicator first{job};
    first.barrier();
    if (first.rank() == 1) first.abort("again");
    expect(error_from([&] { first.barrier(); }).code() == errc::aborted);
    for (int i = 0; i < 10; ++i) join_and_sum(job);
  }));
}

TEST_CASE("an embedder's allgather makes a job") {
  std::vector<std::string> gathered(4);
  std::barrier all_wrote{4};
  require_all(run_job(as::threads, 4, [&](const rondo::job& local) {
    join_and_sum(rondo::job::from_allgather(local.rank(), 4, [&](std::string_view mine) {
      gathered[static_cast<std::size_t>(local.rank())] = mine;
      all_wrote.arrive_and_wait();
      return gathered;
    }));
  }));
}

TEST_CASE("a store makes a job although it holds earlier attempts' keys") {
  file_store store;
  require_all(run_job(as::threads, 4, [&](const rondo::job& local) {
    for (int attempt = 0; attempt < 5; ++attempt) {
      if (local.rank() == attempt) std::this_thread::sleep_for(30ms);
      join_and_sum(store.job(local.rank(), 4));
    }
  }));
}

TEST_CASE("start-up names the ranks that never came") {
  const reserved_port port;
  file_store store;
  const bool by_store = GENERATE(false, true);
  std::atomic<int> warnings = 0;
  const auto count = [&](rondo::log_level, std::string_view line) {
    warnings += line.ends_with("for ranks 2-3") ? 1 : 0;
  };
  const auto endings = run_job(as::threads, 2, [&](const rondo::job& local) {
    join_and_sum(by_store ? store.job(local.rank(), 4) : rondo::job::at(port.address.to_string(), local.rank(), 4),
                 {.timeout = 1s, .on_log = count});
  });
  require_all(endings, "bootstrap", {2, 3});
  CHECK(warnings == 2);
}

TEST_CASE("a rendezvous that is not there is named with the reason") {
  const reserved_port port;
  const rondo::error problem = error_from(
      [&] { join_and_sum(rondo::job::at(port.address.to_string(), 1, 2), {.timeout = 50ms, .log = "off"}); });
  CHECK(problem.code() == errc::bootstrap);
  CHECK_THAT(problem.what(), says(port.address.to_string()) && says("Connection refused"));
}

TEST_CASE("a stop token cancels start-up") {
  const reserved_port port;
  std::stop_source stop;
  const rondo::options options{.stop = stop.get_token(), .on_idle = [&] { stop.request_stop(); }};
  const int rank = GENERATE(0, 1);
  CHECK(error_from([&] { join_and_sum(rondo::job::at(port.address.to_string(), rank, 2), options); }).code() ==
        errc::aborted);
}

TEST_CASE("two ranks with one number, or two sizes, are an error for all who came") {
  const reserved_port port;
  const auto twice = run_job(
      as::threads, 2, [id = rondo::job::make_id()](const rondo::job&) { join_and_sum(rondo::job::from_id(id, 1, 3)); });
  require_all(twice, "bootstrap", {1});
  CHECK_THAT(twice[0].message, says("two processes claim to be rank 1"));
  for (const ending& e : run_job(as::threads, 2, [&](const rondo::job& local) {
         join_and_sum(rondo::job::at(port.address.to_string(), local.rank(), 2 + local.rank()));
       }))
    CHECK_THAT(e.message, says("Give all ranks the same size"));
}

TEST_CASE("a second job on a port is told so, and a rank with the wrong secret does not disturb the first") {
  const reserved_port port;
  require_all(run_job(as::threads, 2, [&](const rondo::job& local) {
    const auto as_rank = [&](int rank, const char* secret) {
      join_and_sum(rondo::job::at(port.address.to_string(), rank, 2), {.secret = secret});
    };
    if (local.rank() == 1) {
      expect(mentions(error_from([&] { as_rank(1, "guess"); }), "has another secret"));
      expect(mentions(error_from([&] { as_rank(0, "right"); }), "Address already in use"));
    }
    as_rank(local.rank(), "right");
  }));
}

TEST_CASE("across hosts, an id works, and shm alone is refused", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    hosts.join(0);
    const std::string id = rondo::job::make_id();
    expect_all(run_job(as::processes, 2, [&](const rondo::job& local) {
      hosts.join(local.rank());
      join_and_sum(rondo::job::from_id(id, local.rank(), 2), {.ports = "7000-7009"});
      const rondo::job job = rondo::job::at("10.1.0.1:29400", local.rank(), 2);
      expect(mentions(error_from([&] { join_and_sum(job, {.transport = "shm", .secret = "test"}); }),
                      "needs all ranks on one host"));
    }));
  });
}

TEST_CASE("addresses are chosen by what answers, and an advertised one is used", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    // Listed first on both hosts: one address that both have, and one that leads nowhere.
    for (const int host : {0, 1})
      for (const std::string& decoy : {text("172.17.0.1/16"), text("10.", 8 + host, ".0.1/24")})
        hosts.ip(host, text("address add ", decoy, " dev lo"));
    expect_all(run_job(as::processes, 2, [&](const rondo::job& local) {
      hosts.join(local.rank());
      const rondo::job job = rondo::job::at("10.1.0.1:29400", local.rank(), 2);
      join_and_sum(job, {.secret = "test"});
      join_and_sum(job, {.interface = "^wire", .advertise = text("10.1.0.", local.rank() + 1), .secret = "test"});
      const rondo::error cut_off = error_from([&] { join_and_sum(job, {.interface = "^wire", .secret = "test"}); });
      expect(cut_off.code() == errc::bootstrap && mentions(cut_off, "cannot connect to rank") &&
                 mentions(cut_off, ".0.1:"),
             cut_off.what());
    }));
  });
}

}  // namespace test
