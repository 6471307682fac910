// rondo-status, asked about real jobs, and about made-up ones whose figures do not depend on the machine.
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <rondo/control/status/rank_report.hpp>
#include <rondo/control/status/status_file.hpp>
#include <rondo/os/host.hpp>

#include "support/command.hpp"
#include "support/hosts.hpp"
#include "support/programs.hpp"
#include "support/seccomp.hpp"

namespace test {
namespace {

using nlohmann::json;
using rondo::detail::comm_report;
using rondo::detail::link_figures;
using rondo::detail::rank_report;

// Like `output_of`, but a rank may call it too.
std::string status_of(pid_t pid, const std::string& flags = "") {
  const shell_result result = shell(text("rondo-status ", pid, " ", flags));
  expect(result.status == 0, result.output);
  return result.output;
}

json jobs_of(pid_t pid) { return json::parse(status_of(pid, "--json"))["jobs"]; }

// Asks until the job has reached a state, and returns that answer.
json await_status(pid_t pid, const std::function<bool(json&)>& holds) {
  json job;
  wait_until([&] {
    job = jobs_of(pid)[0];
    return holds(job);
  });
  return job;
}

json column(const json& rows, const char* key) {
  json values = json::array();
  for (const json& row : rows) values.push_back(row[key]);
  return values;
}

void expect_phrases(const std::string& output, std::initializer_list<std::string> all) {
  for (const std::string& words : all)
    expect(output.find(words) != std::string::npos, text("no \"", words, "\" in\n", output));
}

// Stops a process while it lives, so that a failed expectation leaves none stopped.
class stopped_process {
 public:
  explicit stopped_process(pid_t pid) : pid_{pid} { expect(::kill(pid, SIGSTOP) == 0); }
  stopped_process(const stopped_process&) = delete;
  stopped_process& operator=(const stopped_process&) = delete;
  ~stopped_process() { ::kill(pid_, SIGCONT); }

 private:
  pid_t pid_;
};

// Makes this process rank 0 of a job that exists only as its reports.
class made_up_job {
 public:
  explicit made_up_job(const std::vector<rank_report>& reports, const std::string& host = "node") {
    const rondo::detail::job_roster roster{.ranks = {reports.size(), {host, 77}}};
    file_ = {rondo::detail::hex(rondo::detail::os::random_bytes(6)), 0, roster};
    thread_ = std::thread{[this, reports] {
      for (std::uint64_t query = 0; !over_; std::this_thread::sleep_for(1ms)) {
        if (!file_.take_request()) continue;
        file_.start_query(++query);
        for (int rank = 0; const rank_report& each : reports) file_.append(rank++, each.pack());
      }
    }};
  }
  made_up_job(const made_up_job&) = delete;
  made_up_job& operator=(const made_up_job&) = delete;
  ~made_up_job() {
    over_ = true;
    thread_.join();
  }

 private:
  rondo::detail::status_file file_;
  std::atomic<bool> over_ = false;
  std::thread thread_;
};

}  // namespace

TEST_CASE("rondo-status shows each rank's call, and follows the waits to the rank that holds all up", "[examples]") {
  require_all(run_world(as::processes, 5, {}, [](rondo::communicator& world) {
    rondo::communicator pair = world.split(world.rank() >= 3 ? 0 : rondo::no_color);
    std::array<int, 3> data{};
    if (world.rank() == 2) world.recv(data, 3, 7);
    if (world.rank() == 4) {
      json job =
          await_status(::getpid(), [](json& now) { return column(now["waits"], "ranks").flatten().size() == 4; });
      expect(column(job["waits"], "ranks") == json::parse("[[2], [0, 1], [3]]"), job.dump());
      expect(column(job["waits"], "waits_for") == json::parse("[[3], [2, 3, 4], [4]]"), job.dump());
      expect(job["holding_up"] == json::array({4}) && job["ranks"][4]["pid"] == ::getpid(), job.dump());
      expect_phrases(
          status_of(::getppid()),
          {"5 ranks on 1 host", "\n  ranks 0-1  in call 2, allreduce sum of 3 int32 at status_test.cpp:",
           "; waiting for ranks 2-4\n  rank 2     in recv of 3 int32 from rank 3 with tag 7 at status_test.cpp:",
           "\n  rank 3     in call 1, barrier at status_test.cpp:", ", among ranks 3-4, for ",
           "\nHeld up by rank 4 ("});
      expect_phrases(status_of(::getpid(), "--prometheus"), {R"(call="recv of 3 int32 from rank 3 with tag 7 at )"});
    }
    if (pair) pair.barrier();
    if (world.rank() == 3) world.send(data, 2, 7);
    world.allreduce(data);
    if (world.rank() == 2) expect(jobs_of(::getpid())[0]["ranks"][2]["communicators"][0]["message"].is_null());
    world.close();
  }));
}

TEST_CASE("rondo-status names the rank that has not come to a shrink or a subgroup", "[examples]") {
  const std::string call = GENERATE("shrink", "subgroup");
  require_all(run_world(as::processes, 4, {.log = "off"}, [&](rondo::communicator& world) {
    if (world.rank() == 3) return;
    std::ignore = error_from([&] { world.barrier(); });
    if (world.rank() == 2) {
      json job = await_status(::getpid(), [](json& now) {
        return now["holding_up"] == json::array({2}) && now["waits"][0]["ranks"] == json::array({0, 1});
      });
      expect(job["ranks"][0]["communicators"][0]["setup"]["text"] == call, job.dump());
      expect_phrases(status_of(::getpid()), {"  ranks 0-1  in " + call, "; waiting for rank 2\n"});
    }
    expect((call == "shrink" ? world.shrink() : world.subgroup({0, 1, 2})).allreduce(1) == 3);
  }));
}

TEST_CASE("rondo-status hears all running ranks though rank 0 and others are stopped, and the job goes on",
          "[examples]") {
  require_all(run_world(as::processes, 16, {}, [](rondo::communicator& world) {
    std::vector<pid_t> pids(16);
    world.allgather(std::array{::getpid()}, pids);
    if (world.rank() == 8) {
      // Rank 1 is asked. Of its neighbours, only ranks 3, 9, 13 and 15 can pass the query on.
      const stopped_process first{pids[0]};
      const stopped_process second{pids[2]};
      const stopped_process third{pids[5]};
      std::vector<std::string> states(16, "running");
      states[0] = states[2] = states[5] = "stopped";
      await_status(pids[0], [&](json& job) { return column(job["ranks"], "state") == states; });
      const shell_result together =
          shell(text("for i in 1 2 3; do rondo-status ", pids[0], " --prometheus >$i & done; wait; ",
                     "cat 1 2 3 | grep -c '^rondo_rank_up{.* 1$'"));
      expect(together.output == "39\n", together.output);
    }
    expect(world.allreduce(1) == 16);
  }));
}

TEST_CASE("rondo-status shows all jobs of a process until they end, and a rank that has died", "[examples]") {
  const auto endings = run_job(as::processes, 3, [](const rondo::job& job) {
    rondo::communicator older{job};
    rondo::communicator newer{job};
    newer.barrier();
    if (job.rank() == 0) {
      json both = jobs_of(::getpid());
      expect(both.size() == 2 && both[0]["id"] != both[1]["id"], both.dump());
      expect(both[0]["ranks"][0]["totals"]["calls"] == 0 && both[1]["ranks"][0]["totals"]["calls"] == 1, both.dump());
    }
    older.close();
    if (job.rank() == 1) ::raise(SIGKILL);
    error_from([&] { await_failure(newer); });
    newer = newer.shrink();
    newer.barrier();
    if (job.rank() == 0) {
      json rest = jobs_of(::getpid());
      expect(rest.size() == 1 && column(rest[0]["ranks"], "state") == json{"running", "dead", "running"}, rest.dump());
      expect(rest[0]["ranks"][0]["totals"]["calls"] == 2, rest.dump());
      expect_phrases(status_of(::getpid()), {"died, or exited", ", among ranks 0, 2"});
    }
    newer.close();
  });
  require_all({endings[0], endings[2]});
}

TEST_CASE("a rank that cannot make its status file runs all the same, and answers through another", "[examples]") {
  require_all(run_job(as::processes, 2, [](const rondo::job& job) {
    if (job.rank() == 0) deny_system_call(SYS_memfd_create);
    rondo::communicator world{job, {.transport = "tcp"}};
    if (job.rank() == 1) await_status(::getpid(), [](json& now) { return now["ranks"][0]["totals"]["calls"] == 1; });
    world.barrier();
  }));
}

TEST_CASE("rondo-status names a slow link between hosts, and a rank that is stopped on another host", "[hosts]") {
  on_hosts(3, "10.1.0.", [](const network& hosts) {
    hosts.run(2, "tc qdisc add dev wire root tbf rate 4mbit burst 16kb latency 500ms");
    const shared<std::array<std::atomic<pid_t>, 3>> pids;
    const milestone joined;
    const auto body = [&](rondo::communicator& world, const std::atomic<bool>& over) {
      pids->at(static_cast<std::size_t>(world.rank())) = ::getpid();
      joined.reach();
      std::vector<char> data(world.rank() == 2 ? 64 << 10 : 8 << 20);
      if (world.rank() == 0) world.send(data, 1);
      if (world.rank() == 1) world.recv(data, 0);
      for (data.resize(64 << 10); world.allreduce(over ? 1 : 0) == 0;) {
        if (world.rank() == 2) world.send(data, 1);
        if (world.rank() == 1) world.recv(data, 2);
      }
    };
    expect_all(run_disturbed(hosts, {0, 1, 2}, {}, body, [&] {
      joined.await(3);
      hosts.join(0);
      for (const pid_t elsewhere : {pids->at(1).load(), pids->at(2).load()})
        expect(::mount("none", text("/proc/", elsewhere).c_str(), "tmpfs", 0, nullptr) == 0);
      await_status(pids->at(0), [](json& job) {
        json slow;
        for (const json& link : job["links"])
          if (link["problem"] == "bandwidth" && link["bytes_per_second"] < 1e6) slow = {link["from"], link["to"]};
        return slow == json{2, 1};
      });
      {
        const stopped_process remote{pids->at(1)};
        const json states{"running", "silent", "running"};
        await_status(pids->at(0), [&](json& job) { return column(job["ranks"], "state") == states; });
      }
      const stopped_process only_one_here{pids->at(0)};
      await_status(pids->at(0), [](json& job) { return job["ranks"][0]["state"] == "stopped"; });
      expect_phrases(status_of(pids->at(0)), {"ranks 1-2  unknown\n", "The unknown ranks have this host's name."});
    }));
  });
}

TEST_CASE("only a job's own user is answered", "[hosts]") {
  if (::geteuid() != 0) return;
  const shared<std::atomic<pid_t>> pid;
  const milestone asked;
  require_all(run_job(as::processes, 2, [&](const rondo::job& process) {
    if (process.rank() == 0) {
      expect(::setgid(1001) == 0 && ::setuid(1001) == 0 && ::prctl(PR_SET_DUMPABLE, 1) == 0);
      return expect_all(run_world(as::threads, 2, {}, [&](rondo::communicator& world) {
        world.barrier();
        *pid = ::getpid();
        asked.await();
      }));
    }
    const std::shared_ptr<void> at_end{nullptr, [&](void* /*nothing*/) { asked.reach(); }};
    wait_until([&] { return *pid != 0; });
    const auto run_as = [&](int user, const std::string& command) {
      return shell(text("chmod 755 . && cp $PROGRAMS/rondo-status . && setpriv --clear-groups --regid=1001 --reuid=",
                        user, " ", command))
          .output;
    };
    const std::string ask = text("./rondo-status ", pid->load());
    expect_phrases(run_as(1001, ask), {"2 ranks on 1 host"});
    expect_phrases(run_as(1002, ask), {"belongs to another user (uid 1001, not 1002)"});
    expect_phrases(run_as(0, ask), {"belongs to another user (uid 1001, not 0)"});
    const std::string file = shell(text("find /proc/", pid->load(), "/fd -lname '*rondo-status-*-0 *'")).output;
    expect_phrases(run_as(1001, "head -c8 " + file), {"rondo-st"});
    expect_phrases(run_as(1002, "head -c8 " + file), {"Permission denied"});
  }));
}

TEST_CASE("a rank that works 10% longer is named, and noise or a negligible difference is not", "[examples]") {
  // Each rank's waiting in 10 s, and the ranks that are slow.
  const auto [waiting, slow] = GENERATE(table<std::vector<int>, std::vector<int>>({
      {{1000, 1010, 100, 990, 1000}, {2}},
      {{100, 1000}, {0}},
      {{5000, 4500, 5000, 4500, 5000, 5000}, {1, 3}},
      {{1000, 1010, 800, 990, 1000}, {}},
      {{4000, 3000, 2000, 1000, 5000}, {}},
      {{9900, 9900, 9800, 25000}, {}},
  }));
  std::vector<rank_report> reports;
  for (const int milliseconds : waiting) reports.push_back({.window = 10s, .recent_waiting = milliseconds * 1ms});
  const made_up_job job{reports};
  std::vector<int> named;
  const json ranks = jobs_of(::getpid())[0]["ranks"];
  for (const json& each : ranks)
    if (each["slow"]) named.push_back(each["rank"]);
  CHECK(named == slow);
  CHECK_THAT(status_of(::getpid()), says(slow.empty() ? "No rank is slow" : text("Slow rank: rank ", slow[0], " (")));
}

TEST_CASE("a rank's recent waiting names the straggler of a real job", "[examples]") {
  require_all(run_world(as::processes, 3, {}, [](rondo::communicator& world) {
    world.barrier();
    if (world.rank() == 1)
      await_status(::getpid(), [](json& job) { return column(job["ranks"], "slow") == json{false, true, false}; });
    world.barrier();
  }));
}

TEST_CASE("a link is slow by its rate only while the network limits it, or by loss, latency or a stall", "[examples]") {
  const link_figures good{.bytes = 100'000'000, .segments = 1000, .active = 10s, .busy = 1s, .round_trip = 100us};
  std::vector<link_figures> links(8, good);
  for (int peer = 0; link_figures & link : links) link.peer = ++peer;
  links[0].busy = links[0].backlogged = 2s;
  links[1].busy = links[1].backlogged = 5s;
  links[2].busy = 5s;
  links[3].retransmitted = 50;
  links[4].round_trip = 5ms;
  links[5].stalled_for = links[6].stalled_for = 3s;
  std::vector<rank_report> reports(9);
  reports[0].links = links;
  reports[0].absent = {{.rank = 7, .how = rondo::detail::absence::kind::dead, .cause = "died"}};
  const made_up_job job{reports};
  CHECK(column(jobs_of(::getpid())[0]["links"], "problem") ==
        json{nullptr, "bandwidth", nullptr, "loss", "latency", "stalled", nullptr, nullptr});
  CHECK_THAT(
      status_of(::getpid()),
      says("Slow link: from rank 0 (node, pid 77) to rank 2 (node, pid 77) carries 20 MB/s, and a good link 100") &&
          says("has sent 50 of 1000 segments again") && says("round trip of 5000 us, and a good link 100 us") &&
          says("has moved no data for 3 s"));
  CHECK_THAT(status_of(::getpid(), "--prometheus"), says("from=\"0\",to=\"2\"} 2e+07\n"));
}

TEST_CASE("a rank that is stuck inside a call holds up those that poll in it", "[examples]") {
  comm_report comm{.members = rondo::detail::pack_rank_set({2, 0, 1}), .made = 9, .finished = 8, .unchanged_for = 5s};
  std::vector<rank_report> reports(3, {.comms = {comm}});
  reports[1].comms[0].inactive_for = 5s;
  const made_up_job job{reports};
  CHECK(jobs_of(::getpid())[0]["waits"] ==
        json::parse(R"([{"communicator": "0", "call": 9, "ranks": [0, 2], "waits_for": [1]}])"));
  CHECK_THAT(status_of(::getpid()), says("rank 1      stuck inside call 9") && says("Held up by rank 1 ("));
}

TEST_CASE("users' text stays text in all three formats", "[examples]") {
  const std::string words = "a\"} 1\nb\\ \x1b[2J \xc2\x9b \xe2\x80\xae\xe2\x80\xac é \xff";
  const comm_report comm{.members = rondo::detail::pack_rank_set({0}), .made = 1, .call = words, .unchanged_for = 1s};
  const made_up_job job{{{.comms = {comm}}, {.window = 1s}, {.window = 1s}}, words};

  json whole = json::parse(status_of(::getpid(), "--json"));
  CHECK((whole["format"] == "rondo-status" && whole["version"] == 1));
  CHECK(whole["jobs"][0]["ranks"][0]["host"] == words.substr(0, words.size() - 1) + "�");
  CHECK(whole["jobs"][0]["ranks"][0]["communicators"][0]["call"]["text"] == whole["jobs"][0]["ranks"][0]["host"]);

  const std::string shown = R"(a"} 1\x0ab\ \x1b[2J \xc2\x9b \xe2\x80\xae\xe2\x80\xac é \xff)";
  CHECK_THAT(status_of(::getpid()), says("call 1, " + shown) && says("(" + shown + ", pid 77)"));

  const std::string label = R"("a\"} 1\\x0ab\\ \\x1b[2J \\xc2\\x9b \\xe2\\x80\\xae\\xe2\\x80\\xac é \\xff")";
  CHECK_THAT(status_of(::getpid(), "--prometheus"), says("host=" + label + "} 1\n") && says("call=" + label + "} 1\n"));

  // Each metric has one HELP line, one TYPE line and then its samples, and no line is anything else.
  CHECK(output_of(text("rondo-status --prometheus ", ::getpid(), R"( | awk '
      /^# HELP / { if (seen[$3]++) print; name = $3; next }
      /^# TYPE / { if ($3 != name || $4 != (name ~ /_total$/ ? "counter" : "gauge")) print; next }
      index($0, name "{job_id=") != 1 { print }')"))
            .empty());
}

TEST_CASE("rondo-status says why it cannot answer", "[examples]") {
  CHECK_THAT(output_of("rondo-status 999999999", 1), says("there is no process 999999999"));
  CHECK_THAT(output_of("rondo-status 999999999 --watch", 1), says("there is no process 999999999"));
  CHECK_THAT(output_of("rondo-status $$; exit $?", 1), says("nor any below it is in a rondo job"));
  CHECK_THAT(output_of("rondo-status train", 2), says("PID takes a number"));
  CHECK_THAT(output_of("rondo-status 1 2", 2), says("2"));
  CHECK_THAT(output_of("rondo-status 1 --json --prometheus", 2), says("not both"));
  CHECK_THAT(output_of("rondo-status 1 --watch --prometheus", 2), says("cannot go with --watch"));

  const made_up_job job{{{.links = {{.peer = 1}}}}};
  const std::string ask = text("rondo-status ", ::getpid());
  CHECK_THAT(output_of(ask, 1), says("cannot read job ") && says("malformed"));
  const std::string file = text("$(find /proc/", ::getpid(), "/fd -lname '*rondo-status-*')");
  CHECK_THAT(output_of("printf '\\11' | dd of=" + file + " bs=1 seek=8 conv=notrunc status=none; " + ask, 1),
             says("its status format is version 9"));
}

TEST_CASE("a watch prints a line of JSON for each answer, and ends with its process", "[examples]") {
  const std::string output = output_of(
      "sleep 60 & watched=$!; rondo-status --watch --json $watched | { head -1; kill $watched; cat >/dev/null; }");
  CHECK(json::parse(output.substr(0, output.find('\n')))["jobs"] == json::array());
}

}  // namespace test
