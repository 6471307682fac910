// Ranks in containers: with few resources, or isolated from each other by namespaces and seccomp.
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <numeric>
#include <random>
#include <rondo/os/procfs.hpp>

#include "support/hosts.hpp"
#include "support/seccomp.hpp"

namespace test {
namespace {

// Checks that small and large calls work through shared memory, and that nothing is logged.
void check_shared_memory(const rondo::job& job) {
  int lines = 0;
  rondo::communicator world{job, {.on_log = [&](rondo::log_level, std::string_view) { ++lines; }}};
  const int ranks = world.size();
  for (const std::size_t count : {std::size_t{5}, std::size_t{3'000'000}}) {
    std::vector<int> sums(count, world.rank() + 1);
    std::vector<int> copied = sums;
    world.allreduce(sums);
    world.broadcast(copied, 1);
    expect(sums == std::vector(count, ranks * (ranks + 1) / 2) && copied == std::vector(count, 2));
  }
  std::ranges::fill(world.allocate<int>(1'000'000), 1);
  expect(world.local_size() == ranks && lines == 0);
  world.close();
}

void mount_memory(const char* where, const char* options, unsigned long flags = 0) {
  expect(::mount("tmpfs", where, "tmpfs", flags, options) == 0, "to mount");
}

std::chrono::microseconds processor_time() {
  rusage used{};
  ::getrusage(RUSAGE_SELF, &used);
  return ((used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1s) + ((used.ru_utime.tv_usec + used.ru_stime.tv_usec) * 1us);
}

}  // namespace

TEST_CASE("a small or read-only /dev/shm does no harm", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    for (const auto& [size, flags] : {std::pair{"size=64m", 0UL}, {"size=1m", 0UL}, {"size=1m", MS_RDONLY}}) {
      mount_memory("/dev/shm", size, flags);
      expect_all(run_job(as::processes, 3, check_shared_memory));
    }
  });
}

TEST_CASE("ranks with equal pids and their own /dev/shm get right results", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    expect_all(run_job(as::processes, 3, [](const rondo::job& job) {
      expect(::unshare(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC) == 0);
      mount_memory("/dev/shm", "size=1m");
      const pid_t child = ::fork();
      if (child == 0) {
        expect(::getpid() == 1);
        check_shared_memory(job);
        ::_exit(42);
      }
      int status = 0;
      expect(::waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 42);
    }));
  });
}

TEST_CASE("a rank that may not read its peers' memory copies instead, silently", "[processes]") {
  const int first_denied = GENERATE(0, 1);
  require_all(run_job(as::processes, 2, [&](const rondo::job& job) {
    if (job.rank() >= first_denied) {
      deny_system_call(SYS_process_vm_readv);
      deny_system_call(SYS_process_vm_writev);
    }
    check_shared_memory(job);
  }));
}

TEST_CASE("fifty jobs that are killed at random moments leave nothing behind", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    namespace os = rondo::detail::os;
    expect(::unshare(CLONE_NEWIPC) == 0);
    constexpr std::array folders{"/dev/shm", "/tmp", "/run"};
    for (const char* const folder : folders) mount_memory(folder, "size=64m");
    expect(::chdir("/tmp") == 0);
    std::mt19937 random{7};  // NOLINT(*-generator-seed)
    for (int trial = 0; trial < 50; ++trial) {
      std::array<pid_t, 3> ranks{};
      for (int rank = 0; pid_t & pid : ranks) {
        pid = os::check(::fork(), "fork");
        while (pid == 0) check_shared_memory(rondo::job::at("localhost:29400", rank, 3));
        ++rank;
      }
      std::this_thread::sleep_for(random() % (trial % 2 == 0 ? 5'000 : 80'000) * 1us);
      for (const int signal : {SIGSTOP, SIGKILL})
        for (const pid_t pid : ranks) ::kill(pid, signal);
      for (int status = 0; const pid_t pid : ranks)
        expect(::waitpid(pid, &status, 0) == pid && WTERMSIG(status) == SIGKILL);
    }
    for (const char* const folder : folders) expect(entries_in(folder) == 0, folder);
    for (const char* const table : {"/proc/sysvipc/shm", "/proc/sysvipc/sem"})
      expect(std::ranges::count(os::read_file(table), '\n') <= 1, table);
    wait_until([] { return os::read_file("/proc/self/net/unix").find("rondo") == std::string::npos; });
  });
}

TEST_CASE("eight ranks on one core make progress, and use next to none of it while one is late", "[processes]") {
  cpu_set_t one{};
  CPU_SET(static_cast<std::size_t>(::sched_getcpu()), &one);
  require_all(run_job(as::processes, 8, [&](const rondo::job& job) {
    expect(::sched_setaffinity(0, sizeof one, &one) == 0);
    rondo::communicator world{job};
    for (int call = 0; call < 500; ++call) expect(world.allreduce(call) == 8 * call);
    const auto before = processor_time();
    if (world.rank() == 3) std::this_thread::sleep_for(5s);
    world.barrier();
    expect(processor_time() - before < 250ms);
  }));
}

TEST_CASE("128 ranks, or 100 sub-communicators, work with few descriptors or say how many they need", "[footprint]") {
  const int size = GENERATE(4, 128);
  const bool enough = GENERATE(false, true);
  const auto allowed = static_cast<rlim_t>(enough ? 40 + size : 12);
  const auto endings = run_job(as::processes, size, [&](const rondo::job& job) {
    const rlimit few{allowed, allowed};
    expect(::setrlimit(RLIMIT_NOFILE, &few) == 0);
    rondo::communicator world{job};
    std::vector<rondo::communicator> parts;
    for (int count = size == 4 ? 100 : 2; count > 0; --count) parts.push_back(world.split(world.rank() % 2));
    for (rondo::communicator& part : parts) expect(part.allreduce(2) == size);
    world.close();
  });
  const auto explains = [](const ending& e) { return e.message.find("a rank needs up to 40") != std::string::npos; };
  if (enough) require_all(endings);
  CHECK(std::ranges::any_of(endings, explains) != enough);
}

}  // namespace test
