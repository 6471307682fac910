// What the library may and may not do to the process that it is in.
#include <malloc.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <rondo/os/memory.hpp>

#include "support/ranks.hpp"

namespace test {
namespace {

struct footprint {
  static std::ptrdiff_t mapped_pages() {
    std::ptrdiff_t pages = 0;
    std::ifstream{"/proc/self/statm"} >> pages;
    return pages;
  }

  // What rank 0 has gained since. Ranks remember each other's gossip for two minutes, at 16 bytes a piece.
  void expect_flat(std::string_view over) const {
    wait_until([&] { return entries_in("/proc/self/task") <= threads; });  // a joined thread lingers in /proc
    const footprint now;
    const std::string gains = text(over, ": ", now.heap - heap, " bytes of heap, ", now.pages - pages, " pages, ",
                                   now.descriptors - descriptors, " descriptors");
    std::printf("%s\n", gains.c_str());
    expect(now.heap - heap < 64 << 10 && now.pages - pages < 128 && now.descriptors == descriptors, gains);
  }

  std::ptrdiff_t heap = static_cast<std::ptrdiff_t>(::mallinfo2().uordblks), pages = mapped_pages();
  std::ptrdiff_t descriptors = entries_in("/proc/self/fd"), threads = entries_in("/proc/self/task");
};

}  // namespace

TEST_CASE("ten million small calls leave memory, descriptors and threads flat", "[footprint]") {
  const auto [transport, calls] = GENERATE(std::pair{"shm", 10'000'000}, std::pair{"tcp", 100'000});
  require_all(run_world(as::processes, 2, {.transport = transport}, [count = calls](rondo::communicator& world) {
    const auto call = [&](int times) {
      for (int i = 0; i < times; ++i) expect(world.allreduce(i) == 2 * i);
    };
    if (world.rank() == 1) std::this_thread::sleep_for(50ms);  // a first sleep makes a descriptor
    call(1000);
    const footprint before;
    call(count);
    if (world.rank() == 0) before.expect_flat(text(count, " calls"));
    world.barrier();
  }));
}

TEST_CASE("a thousand communicators leave memory, descriptors and threads flat", "[footprint]") {
  require_all(run_job(as::processes, 2, [](const rondo::job& job) {
    const auto cycle = [&](std::string_view how, const std::function<rondo::communicator()>& make) {
      for (int i = 0; i < 100; ++i) expect(make().allreduce(i) == 2 * i);
      const footprint before;
      for (int i = 0; i < 1000; ++i) expect(make().allreduce(i) == 2 * i);
      if (job.rank() == 0) before.expect_flat(how);
    };
    cycle("joined", [&] { return rondo::communicator{job}; });
    rondo::communicator world{job};
    cycle("split", [&] { return world.split(0); });
    cycle("shrunk", [&] { return world.shrink(); });
    world.barrier();
  }));
}

TEST_CASE("the library leaves signals, affinity and stdout alone, and its threads take no signal", "[processes]") {
  require_all(run_job(as::processes, 2, [](const rondo::job& job) {
    const auto status = [](const std::filesystem::path& task, std::string_view field) {
      std::ifstream file{task / "status"};
      std::string line;
      while (std::getline(file, line) && !line.starts_with(field)) {
      }
      return line;
    };
    const auto habits = [&] {
      std::string all;
      for (const char* field : {"SigBlk", "SigIgn", "Cpus_allowed:"}) all += status("/proc/thread-self", field);
      for (int number = 1; number < 32; ++number) {
        struct sigaction action{};
        ::sigaction(number, nullptr, &action);
        all += text(" ", reinterpret_cast<std::uintptr_t>(action.sa_handler));
      }
      return all;
    };
    const rondo::detail::os::descriptor output = rondo::detail::os::create_memory(0);
    expect(::dup2(output.get(), STDOUT_FILENO) == STDOUT_FILENO);
    const std::string before = habits();
    rondo::communicator world{job, {.transport = "tcp"}};
    world.async().barrier().wait();
    int threads = 0;
    for (const auto& task : std::filesystem::directory_iterator{"/proc/self/task"}) {
      if (status(task, "Name") != "Name:\trondo") continue;
      const std::string blocked = status(task, "SigBlk");
      expect(blocked.empty() || blocked.ends_with("7ffbfeff"), blocked);  // all that can be
      ++threads;
    }
    world.abort("to see a failure");
    world = world.shrink();
    world.close();
    expect(threads != 0 && habits() == before);
    expect(std::fflush(stdout) == 0 && ::lseek(output.get(), 0, SEEK_END) == 0);
  }));
}

TEST_CASE("a program that a rank starts gets none of its descriptors, and does it no harm", "[processes]") {
  require_all(run_job(as::processes, 2, [](const rondo::job& job) {
    // It runs no fork handler.
    // NOLINTNEXTLINE(*-command-processor)
    const auto inherited = [] { return std::system("exit $(ls /proc/self/fd | wc -l)"); };
    const int before = inherited();
    rondo::communicator world{job, {.algorithm = "direct"}};
    expect(world.allreduce(1) == 2 && inherited() == before && world.allreduce(1) == 2);
  }));
}

TEST_CASE("no message shows the secret, or the key in an id that is damaged or misplaced", "[processes]") {
  std::string said;
  const auto listen = [&](rondo::log_level /*level*/, std::string_view line) { said += line; };
  const variable secret{"RONDO_SECRET", "sesame"};
  const std::string id = rondo::job::make_id();
  const variable rank{"RONDO_RANK", "0"};
  const variable size{"RONDO_SIZE", "2"};
  for (const std::string& given : {id, id.substr(0, 60), id.substr(0, 90), id.substr(6), '"' + id + '"', id + ":x"}) {
    const variable rendezvous{"RONDO_RENDEZVOUS", given};
    said += error_from([&] { const rondo::communicator world{{.timeout = 200ms, .on_log = listen}}; }).what();
    said += error_from([&] { rondo::job::at(given, 0, 2); }).what();
  }
  require_all(run_job(as::threads, 2, [&](const rondo::job& job) {
    const rondo::communicator world{rondo::job::from_id(id, job.rank(), 2), {.log = "info", .on_log = listen}};
  }));
  CHECK_THAT(said, says("RONDO_RENDEZVOUS") && says("launcher: ") && !says("sesame") && !says(id.substr(16, 16)));
}

}  // namespace test
