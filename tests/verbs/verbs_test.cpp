// UCX and libfabric on real verbs. These run only in the guest of guest.sh, where suite.sh starts them. Those tagged
// [each_library] run on the library that TEST_NETWORK names.
#include <fcntl.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>
#include <rondo/config/environment.hpp>
#include <rondo/os/memory.hpp>

#include "support/fabrics.hpp"
#include "support/seccomp.hpp"
#include "verbs/remapped_buffers.hpp"

namespace test {
namespace {

using rondo::detail::os::map_private;

rondo::options on_verbs() { return {.transport = network_under_test().value_or("ucx")}; }

void sum_ones(rondo::communicator& world, std::size_t count) {
  std::vector<int> data(count, 1);
  world.allreduce(data);
  expect(std::ranges::count(data, world.size()) == std::ssize(data));
}

// The process can still read any file, since the libraries may lie in root's home.
void become_ordinary_user(rlim_t soft_limit, rlim_t hard_limit) {
  constexpr uid_t nobody = 65534;
  const rlimit locked{soft_limit, hard_limit};
  __user_cap_header_struct self{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> kept{{{1U << CAP_DAC_OVERRIDE, 1U << CAP_DAC_OVERRIDE, 0}}};
  expect(::setrlimit(RLIMIT_MEMLOCK, &locked) == 0 && ::prctl(PR_SET_KEEPCAPS, 1) == 0 && ::setuid(nobody) == 0 &&
         ::syscall(SYS_capset, &self, kept.data()) == 0 && ::prctl(PR_SET_DUMPABLE, 1) == 0);
}

void bind_to_processor(int processor) {
  cpu_set_t one{};
  CPU_SET(processor, &one);
  expect(::sched_setaffinity(0, sizeof one, &one) == 0);
}

// Adds roce1, from which nothing gets to roce0.
struct second_adapter {
  second_adapter() {
    run("ip link add link1 up mtu 4200 type dummy && ip address add 10.9.1.1/24 dev link1 &&"
        "rdma link add roce1 type rxe netdev link1 && chmod 666 /dev/infiniband/*");
  }
  second_adapter(const second_adapter&) = delete;
  second_adapter& operator=(const second_adapter&) = delete;
  ~second_adapter() { run("rdma link delete roce1; ip link delete link1"); }

  // NOLINTNEXTLINE(*-command-processor, cert-env33-c)
  static void run(const char* command) { CHECK(std::system(command) == 0); }
};

// Makes the process a host of its own, by denying it shared memory: Soft-RoCE works only in the first network
// namespace. There sysfs gives each adapter a driver, as if it were hardware, and puts adapter N beside processor N.
void become_host_with_hardware() {
  namespace fs = std::filesystem;
  expect(::unshare(CLONE_NEWNS) == 0 && ::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0);
  deny_system_call(SYS_memfd_create);
  std::vector<fs::path> adapters;
  for (const fs::path& each : fs::directory_iterator{"/sys/class/infiniband"}) adapters.push_back(fs::canonical(each));
  expect(::mount("tmpfs", "/sys/class/infiniband", "tmpfs", 0, nullptr) == 0);
  for (const fs::path& real : adapters) {
    const fs::path fake = "/sys/class/infiniband" / real.filename();
    fs::create_directories(fake / "device");
    for (const fs::path& file : fs::directory_iterator{real})
      if (file.filename() != "device") fs::create_symlink(file, fake / file.filename());
    fs::create_symlink("../../drivers/mlx5_core", fake / "device/driver");
    std::ofstream{fake / "device/local_cpus"} << (real.filename() == "roce0" ? "1\n" : "2\n");
  }
}

// Runs a job with default settings on two such hosts, and passes each rank's `describe()` to `look`.
void join_automatically(const std::function<void(int)>& prepare, const std::function<void(const std::string&)>& look) {
  require_all(run_job(as::processes, 2, [&](const rondo::job& local) {
    become_host_with_hardware();
    prepare(local.rank());
    rondo::communicator world{rondo::job::at("10.9.0.1:29400", local.rank(), 2), {.secret = "test"}};
    look(world.describe());
    sum_ones(world, 100'000);
  }));
}

// With libfabric in the process already, `automatic` tries it first.
void prefer_library_under_test() {
  if (network_under_test() == "ofi") expect(::dlopen("libfabric.so.1", RTLD_NOW) != nullptr);
}

// The victim is killed `delay` after all ranks have counted themselves in `arrived`.
void survive_a_kill(rondo::communicator& world, std::chrono::microseconds delay, int victim,
                    std::atomic<int>& arrived) {
  constexpr std::size_t bytes = 3 << 20;
  const rondo::detail::os::mapping memory = map_private(bytes);
  const std::span data{reinterpret_cast<int*>(memory.get()), bytes / sizeof(int)};
  const std::jthread killer{[&, is_victim = world.rank() == victim, ranks = world.size()] {
    if (!is_victim) return;
    wait_until([&] { return arrived == ranks; });
    std::this_thread::sleep_for(delay);
    ::raise(SIGKILL);
  }};
  const rondo::error problem = error_from([&] {
    ++arrived;
    for (;;) {
      world.allreduce(data, rondo::max);
      world.broadcast(data.first(10'000), victim);
    }
  });
  std::ranges::fill(data, -1);
  expect(problem.code() == errc::peer_lost && problem.ranks() == std::vector{victim}, problem.what());
  world = world.shrink();
  sum_ones(world, 100'000);
  expect(std::ranges::count(data, -1) == std::ssize(data), "nothing has written to the buffer since the error");
}

}  // namespace

TEST_CASE("survivors of kills name the victim, get their buffers back, shrink and go on", "[each_library][kills]") {
  constexpr int kills_in_a_job = 2;
  const int kills = std::stoi(rondo::detail::read_variable("TEST_KILLS").value_or("2"));
  for (int first = 0; first < kills; first += kills_in_a_job) {
    INFO("from kill " << first);
    const shared<std::array<std::atomic<int>, kills_in_a_job>> arrived;
    const auto endings = run_world(as::processes, 2 + kills_in_a_job, on_verbs(), [&](rondo::communicator& world) {
      std::mt19937 random{static_cast<unsigned>(first)};
      for (int kill = 0; kill < kills_in_a_job; ++kill) {
        // By turns while the connections are being made, and among long messages.
        const bool early = ((first / kills_in_a_job) + kill) % 2 == 0;
        const std::chrono::microseconds delay{early ? random() % 100'000 : 100'000 + (random() % 900'000)};
        const auto victim = static_cast<int>(random() % static_cast<unsigned>(world.size()));
        survive_a_kill(world, delay, victim, arrived->at(static_cast<std::size_t>(kill)));
      }
    });
    std::string all;
    for (const ending& each : endings) all += text(each.how, ": ", each.message, "\n");
    INFO(all);
    REQUIRE(std::ranges::count(endings, "finished", &ending::how) == 2);
    REQUIRE(std::ranges::count(endings, "vanished", &ending::how) == kills_in_a_job);
  }
}

TEST_CASE("read-only and remapped buffers work for an ordinary user", "[each_library]") {
  constexpr std::size_t count = 150'000;
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::ofstream{"/run/numbers"}.write(reinterpret_cast<const char*>(numbers.data()), count * sizeof(int));
  const bool as_root = GENERATE(true, false);  // only root's libfabric 1.17 has a registration cache
  require_all(run_job(as::processes, 2, [&](const rondo::job& job) {
    if (!as_root) become_ordinary_user(64 << 10, RLIM_INFINITY);
    rondo::communicator world{job, on_verbs()};
    expect_words(world.describe(), "roce0");
    expect_words(world.describe(), " Gbit/s");
    const int file = ::open("/run/numbers", O_RDONLY | O_CLOEXEC);
    for (const int sharing : {MAP_PRIVATE, MAP_SHARED}) {
      const void* const mapped = ::mmap(nullptr, count * sizeof(int), PROT_READ, sharing, file, 0);
      expect(mapped != MAP_FAILED);
      std::vector<int> out(count);
      world.allreduce(std::span{static_cast<const int*>(mapped), count}, out, rondo::max);
      expect(out == numbers);
    }
    broadcast_remapped_buffers(world.rank(), [&](std::span<char> data) { world.broadcast(data, 0); });
  }));
}

TEST_CASE("too little lockable memory is an error at start-up that names the limit", "[each_library]") {
  const rlim_t megabytes = GENERATE(8U, 64U);
  const auto endings = run_job(as::processes, 2, [&](const rondo::job& job) {
    if (job.rank() == 1) become_ordinary_user(megabytes << 20, megabytes << 20);
    const rondo::communicator world{job, on_verbs()};
  });
  require_all(endings, "transport", {1});
  expect_words(endings[0].message, text("`ulimit -l` allows ", megabytes << 10, " KiB"));
}

TEST_CASE("the least limit that is accepted serves more buffers than fit under it", "[each_library][slow]") {
  const rlim_t limit = rlim_t{network_under_test() == "ofi" ? 512U : 256U} << 20;
  require_all(run_job(as::processes, 2, [&](const rondo::job& job) {
    become_ordinary_user(limit, limit);
    rondo::communicator world{job, on_verbs()};
    std::vector<std::vector<char>> buffers;
    for (char turn = 1; buffers.size() < (limit >> 23) + 4; ++turn) {
      world.broadcast(buffers.emplace_back(8 << 20, world.rank() == 0 ? turn : 0), 0);
      expect(buffers.back().front() == turn && buffers.back().back() == turn);
    }
  }));
}

TEST_CASE("automatic takes the adapter nearest to each rank, within RONDO_INTERFACE", "[each_library][hosts]") {
  const second_adapter added;
  const auto [rule, adapter, other] = GENERATE(table<const char*, const char*, const char*>(
      {{"", "roce1", "roce0"}, {"link0", "roce0", "roce1"}, {"roce0", "roce0", "roce1"}}));
  const variable interface{"RONDO_INTERFACE", rule};
  join_automatically(
      [](int /*rank*/) {
        prefer_library_under_test();
        bind_to_processor(1);
      },
      [wanted = adapter, unwanted = other](const std::string& description) {
        expect_words(description, "transport: shm+" + network_under_test().value_or(""));
        expect_words(description, wanted);
        expect(description.find(unwanted) == std::string::npos, description);
      });
}

TEST_CASE("automatic falls back to TCP if nothing passes between the adapters", "[both_libraries][hosts]") {
  const second_adapter added;
  join_automatically(bind_to_processor, [](const std::string& description) {
    expect_words(description, "transport: shm+tcp");
    expect_words(description, "cannot use ucx");
    expect_words(description, "cannot use ofi");
  });
}

TEST_CASE("automatic falls back to TCP if one rank can lock too little memory", "[both_libraries][hosts]") {
  join_automatically(
      [](int rank) {
        const rlim_t limit = rank == 1 ? 8 << 20 : RLIM_INFINITY;
        become_ordinary_user(limit, limit);
      },
      [](const std::string& description) {
        expect_words(description, "transport: shm+tcp");
        expect_words(description, "`ulimit -l` allows 8192 KiB");
      });
}

TEST_CASE("UCX and libfabric in one process both move remapped buffers", "[both_libraries]") {
  const bool ucx_first = GENERATE(true, false);
  require_all(run_job(as::processes, 2, [&](const rondo::job& job) {
    rondo::communicator first{job, {.transport = ucx_first ? "ucx" : "ofi"}};
    rondo::communicator second{job, {.transport = ucx_first ? "ofi" : "ucx"}};
    for (rondo::communicator* const world : {&first, &second})
      broadcast_remapped_buffers(job.rank(), [&](std::span<char> data) { world->broadcast(data, 0); });
  }));
}

}  // namespace test
