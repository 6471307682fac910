// open, grow and job::into. tests/chaos/growth_test.cpp has faults at random moments.
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <numeric>
#include <rondo/launch/admission/ticket.hpp>

#include "support/hosts.hpp"
#include "support/joining.hpp"
#include "support/programs.hpp"

namespace test {
namespace {

using rondo::detail::ticket;

std::vector<int> gather_all(auto& world, int own) {
  std::vector<int> all(static_cast<std::size_t>(world.size()));
  world.allgather(std::span{&own, 1}, all);
  return all;
}

// A job of one that is open.
class open_job {
 public:
  explicit open_job(rondo::options options = {})
      : world_{rondo::job::at("localhost:1", 0, 1), on_loopback(std::move(options))} {}

  // Returns a newcomer's error, and checks that the job has not noticed that newcomer.
  rondo::error refusal(const std::string& given, rondo::options options = {}) {
    const rondo::error problem =
        error_from([&] { rondo::communicator{rondo::job::into(given), on_loopback(std::move(options))}.barrier(); });
    expect(!world_.grow() && world_.allreduce(1) == 1);
    return problem;
  }

 private:
  static rondo::options on_loopback(rondo::options options) {
    options.interface = "lo";
    return options;
  }

  rondo::communicator world_;

 public:
  const std::string line = world_.open();
};

}  // namespace

TEST_CASE("members keep their numbers when a job grows, and newcomers follow", "[all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  const int members = GENERATE(1, 3);
  require_all(run_growing(as::threads, members, 1, path, [&](const auto& job, const auto& options, int number) {
    expect(number < members || (job.rank() == rondo::no_rank && job.size() == 0));
    rondo::communicator world{job, options};
    if (number < members) world.open();
    grow_to(world, members + 1);
    std::vector<int> expected(static_cast<std::size_t>(world.size()));
    std::iota(expected.begin(), expected.end(), 0);
    expect(world.last_call() == 0 && gather_all(world, number) == expected);
    expected.back() = rondo::no_rank;
    expect(world.previous_ranks() == expected);
    std::vector<int> data(300'000, number);
    world.allreduce(data);
    expect(std::ranges::count(data, members * (members + 1) / 2) == std::ssize(data));
    expect(!world.grow(), "that a newcomer's communicator is open too");
  }));
}

TEST_CASE("several newcomers are admitted, and grow with nobody waiting changes nothing") {
  require_all(run_growing(as::threads, 2, 4, {}, [&](const auto& job, const auto& options, int number) {
    rondo::communicator world{job, options};
    if (number < 2) world.open();
    grow_to(world, 6);
    const std::uint64_t before = world.last_call();
    expect(!world.grow() && world.last_call() == before + 1);
    std::vector<int> numbers = gather_all(world, number);
    std::sort(numbers.begin() + 2, numbers.end());
    expect(numbers == std::vector{0, 1, 2, 3, 4, 5});
  }));
}

TEST_CASE("grow is refused until the communicator is open, and a split one is not") {
  require_all(run_world(as::threads, 2, {.interface = "lo"}, [](rondo::communicator& world) {
    expect(mentions(error_from([&] { std::ignore = world.grow(); }), "call open() first"));
    const std::string line = world.open();
    expect(line.find_first_of(" \n") == std::string::npos && world.open() == line);
    const std::size_t hash = std::hash<std::string>{}(line);
    expect(world.broadcast(hash, 0) == hash, "that all ranks have one ticket");
    expect(!world.grow() && !world.shrink().grow());
    expect(error_from([&] { std::ignore = world.split(0).grow(); }).code() == errc::invalid_argument);
  }));
}

TEST_CASE("a ticket outlives rank 0 and a shrink, and a rank that was dropped comes back with it", "[processes]") {
  const shared<std::atomic<pid_t>> frozen;
  const auto endings =
      run_world(as::processes, 4, {.interface = "lo", .liveness = 1s}, [&](rondo::communicator& world) {
        const std::string line = world.open();
        const int number = world.rank();
        if (number == 3) *frozen = ::getpid();
        world.barrier();
        if (number == 0) ::raise(SIGKILL);
        if (number == 3) ::raise(SIGSTOP);
        error_from([&] { await_failure(world); });
        if (number == 3) {
          expect(error_from([&] { std::ignore = world.shrink(); }).code() == errc::unreachable);
          world = rondo::communicator{rondo::job::into(line), {.interface = "lo"}};
        } else {
          world = world.shrink();
          ::kill(*frozen, SIGCONT);
          grow_to(world, 3);
        }
        expect(gather_all(world, number) == std::vector{1, 2, 3});
      });
  require_all({endings.begin() + 1, endings.end()});
}

TEST_CASE("a join ends well for the rest, whichever rank dies while the larger job starts", "[processes]") {
  static int jobs_left = 0;  // until this process dies
  struct fatal_tcp : rondo::transport::tcp {
    explicit fatal_tcp(rondo::transport::context& job) : tcp{job} {
      if (--jobs_left == 0) ::raise(SIGKILL);
    }
  };
  const int victim = GENERATE(0, 2, 3);
  const shared<std::atomic<int>> setbacks;
  const rondo::options base{
      .on_log = [&](auto, std::string_view line) { *setbacks += line.starts_with("the job goes on without") ? 1 : 0; }};
  auto endings = run_growing(as::processes, 3, 2, base, [&](const auto& job, const auto& options, int number) {
    if (number == victim) jobs_left = number < 3 ? 2 : 1;
    if (number == 4) wait_until([&] { return *setbacks != 0; });
    rondo::basic_communicator<fatal_tcp> world{job, options};
    if (number < 3) world.open();
    for (;;) try {
        const std::vector<int> all = gather_all(world, number);
        if (all.size() == 4 && std::ranges::count(all, victim) == 0) return;
        if (auto larger = world.grow()) world = std::move(larger);
      } catch (const rondo::error& problem) {
        expect(victim < 3 && problem.ranks() == std::vector{victim}, problem.what());
        ++*setbacks;
        world = world.shrink();
      }
  });
  require_ending(endings[static_cast<std::size_t>(victim)], "vanished");
  endings.erase(endings.begin() + victim);
  require_all(endings);
}

TEST_CASE("a newcomer that has frozen in the queue is passed over, and admitted when it wakes", "[processes]") {
  const shared<std::atomic<pid_t>> newcomer;
  const milestone stopped;
  require_all(run_growing(as::processes, 2, 1, {}, [&](const auto& job, rondo::options options, int number) {
    // The warning says whether it is in the queue.
    if (number == 2) {
      *newcomer = ::getpid();
      options.timeout = 4s;
      options.on_log = [&](auto, std::string_view line) {
        expect(line.ends_with("the job has not called grow()"), line);
        stopped.reach();
        ::raise(SIGSTOP);
      };
    }
    rondo::communicator world{job, options};
    if (number < 2) {
      world.open();
      stopped.await();
      expect(!world.grow() && world.allreduce(1) == 2);
      ::kill(*newcomer, SIGCONT);
    }
    grow_to(world, 3);
    expect(world.allreduce(number) == 3);
  }));
}

TEST_CASE("a newcomer with a wrong credential, version or setting is refused with the cause") {
  open_job job;
  CHECK_THAT(job.refusal(job.line, {.transport = "tcp"}).what(),
             says("disagree on the transport") && says("the newcomer: tcp") && says("the job: automatic"));
  CHECK_THAT(job.refusal(job.line, {.algorithm = "direct"}).what(), says("forced algorithms"));
  CHECK_THAT(job.refusal(job.line, {.security = "authenticated"}).what(), says("its security is encrypted"));
  CHECK_THAT(job.refusal(job.line, {.liveness = 10ms}).what(), says("liveness is 10 ms, and must be at least"));

  ticket forged = ticket::parse(job.line, "");
  forged.key[0] ^= 1;
  CHECK_THAT(job.refusal(forged.to_string()).what(), says("The ticket's key is not the job's"));

  using rondo::detail::hex;
  const std::string body = rondo::detail::wire::pack(rondo::wire_version + 1);
  const std::string newer = body + std::string(64, 'x');
  const rondo::error version =
      job.refusal("rondo-ticket-" + hex(rondo::detail::wire::sha256(newer).substr(0, 4) + newer));
  CHECK((version.code() == errc::mismatch && mentions(version, "wire version")));

  for (const std::string& damaged : {job.line.substr(0, job.line.size() - 2), job.line.substr(3)})
    CHECK_THAT(job.refusal(damaged).what(), says("was it cut short?") && !says(job.line.substr(20, 20)));
  CHECK_THAT(job.refusal("no-such-file").what(), says("no-such-file") && says("No such file"));
  CHECK_THAT(job.refusal(" ").what(), says("expected a ticket"));
}

TEST_CASE("a newcomer learns that the job has ended, or that it does not grow") {
  const rondo::options options{.interface = "lo", .timeout = 300ms, .log = "off"};
  std::string line;
  {
    const open_job job;
    line = job.line;
    const rondo::error late = error_from([&] { rondo::communicator{rondo::job::into(line), options}.barrier(); });
    CHECK((late.code() == errc::timeout && mentions(late, "was not admitted")));
  }
  const rondo::error gone =
      error_from([&] { rondo::communicator{rondo::job::into(line), {.interface = "lo"}}.barrier(); });
  CHECK((gone.code() == errc::peer_lost && mentions(gone, "The job has ended")));
}

TEST_CASE("RONDO_JOIN makes a newcomer, with a ticket or its file as people write them") {
  const scratch_directory folder;
  const std::string path = folder.path + "/the ticket";
  rondo::communicator world{rondo::job::at("localhost:1", 0, 1),
                            {.interface = "lo", .secret = "the members'", .ticket_file = path}};
  const std::string line = world.open();
  struct stat info{};
  REQUIRE((::stat(path.c_str(), &info) == 0 && (info.st_mode & 0777) == 0600));
  std::ofstream{folder.path + "/copy"} << "\xef\xbb\xbf" << line << "\r\n\r\n";
  const std::array<std::string, 3> forms{" \"" + line + "\"\n", path, folder.path + "/copy"};
  const variable join{"RONDO_JOIN", forms.at(GENERATE(0U, 1U, 2U))};
  const variable rank{"RONDO_RANK", "5"};
  int sum = 0;
  std::jthread newcomer{[&] { sum = rondo::communicator{{.interface = "lo", .secret = "another"}}.allreduce(2); }};
  grow_to(world, 2);
  CHECK(world.allreduce(1) == 3);
  newcomer.join();
  CHECK(sum == 3);
}

TEST_CASE("a ticket file never replaces another file") {
  const scratch_directory folder;
  std::ofstream{folder.path + "/results"} << "precious";
  const auto complaint = [&](const char* name) {
    return std::string{
        error_from([&] { rondo::communicator{{.ticket_file = folder.path + "/" + name}}.barrier(); }).what()};
  };
  CHECK_THAT(complaint("results"), says("options.ticket_file") && says("would be lost"));
  std::ofstream{folder.path + "/notes"} << "rondo-ticket-00\nprecious";
  CHECK_THAT(complaint("notes"), says("would be lost"));
  CHECK_THAT(complaint("."), says("a plain file"));
  CHECK_THAT(complaint("missing/ticket"), says("cannot write there"));
}

TEST_CASE("a ticket file may be a symbolic link, and lie in the home folder") {
  const scratch_directory folder;
  const variable home{"HOME", folder.path};
  std::filesystem::create_symlink("target", folder.path + "/link");
  rondo::communicator world{rondo::job::at("localhost:1", 0, 1), {.interface = "lo", .ticket_file = "~/link"}};
  const std::string line = world.open();
  CHECK(rondo::detail::os::read_file(folder.path + "/target") == line + "\n");
  CHECK(rondo::job::into("~/link").size() == 0);
}

TEST_CASE("a ticket of a large job names 16 ranks") {
  require_all(run_world(as::threads, 20, {.interface = "lo"}, [](rondo::communicator& world) {
    expect(ticket::parse(world.open(), "").members.size() == 16);
  }));
}

TEST_CASE("a job on one host takes newcomers from others, who need nothing but the ticket", "[hosts][all_transports]") {
  const std::string network_name = network_under_test().value_or("tcp");
  on_hosts(3, "10.1.0.", [&](const network& hosts) {
    const scratch_directory folder;
    const std::string path = folder.path + "/ticket";
    expect_all(run_job(as::processes, 4, [&](const rondo::job& local) {
      const int number = local.rank();
      hosts.join(std::max(number - 1, 0));
      const variable no_home{"HOME", "/nonexistent"};
      const rondo::options options{.transport = "shm+" + network_name, .ticket_file = path};
      if (number >= 2) wait_until([&] { return std::filesystem::exists(path); });
      rondo::communicator world{number < 2 ? rondo::job::at("localhost:29400", number, 2) : rondo::job::into(path),
                                options};
      if (number < 2) world.open();
      grow_to(world, 4);
      std::vector<int> data(100'000, number);
      world.allreduce(data);
      expect(std::ranges::count(data, 6) == std::ssize(data) && world.local_size() == (number < 2 ? 2 : 1));
    }));
  });
}

TEST_CASE("a job that must be on one host refuses a newcomer from another", "[hosts]") {
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    hosts.join(0);
    rondo::communicator world{rondo::job::at("localhost:1", 0, 1), {.transport = "shm"}};
    const std::string line = world.open();
    hosts.join(1);
    const rondo::error problem =
        error_from([&] { rondo::communicator{rondo::job::into(line), {.transport = "shm"}}.barrier(); });
    expect(problem.code() == errc::mismatch && mentions(problem, "cannot share memory with the job"), problem.what());
    expect(!world.grow());
  });
}

}  // namespace test
