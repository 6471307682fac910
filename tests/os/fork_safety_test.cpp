// rondo in a process that also loads a second copy of it, forks, or closes its standard streams.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iterator>
#include <rondo/os/fork_safety.hpp>

#include "support/programs.hpp"

namespace test {
namespace {

// Forks, runs `in_parent`, and then expects `in_child` to return true in the child.
void fork_and_check(const std::function<void()>& in_parent, const std::function<bool()>& in_child) {
  const milestone parent_done;
  const pid_t child = ::fork();
  if (child == 0) {
    parent_done.await();
    ::_exit(in_child() ? 0 : 1);
  }
  in_parent();
  parent_done.reach();
  int status = -1;
  expect(::waitpid(child, &status, 0) == child && status == 0, "in the child");
}

}  // namespace

TEST_CASE("a plugin with its own copy of rondo uses the program's communicator, and may be unloaded", "[processes]") {
  require_quiet_success(run_programs(2, [](const rondo::job& job) {
    void* const plugin = ::dlopen(PLUGIN, RTLD_NOW);
    expect(plugin != nullptr);
    using function = int(rondo::communicator&, rondo::shared_array<int>&);
    {
      rondo::communicator world{job};
      rondo::shared_array<int> array;
      expect(reinterpret_cast<function*>(::dlsym(plugin, "use_communicator"))(world, array) == 2);
      array[0] = 1;
      expect(::dlclose(plugin) == 0);
      world.allreduce(array);
      expect(array[0] == 2);
    }
    std::array<int, 64> files{};
    for (int& fd : files) fd = ::open("/dev/null", O_RDONLY | O_CLOEXEC);
    fork_and_check([] {}, [&] { return std::ranges::all_of(files, [](int fd) { return ::fcntl(fd, F_GETFD) >= 0; }); });
  }));
}

TEST_CASE("a forked child has its own copy of an allocated array", "[processes]") {
  require_quiet_success(run_programs(2, [](const rondo::job& job) {
    rondo::communicator world{job};
    auto freed = world.allocate<int>(100'000);
    auto kept = world.allocate<int>(100'000);
    std::ranges::fill(freed, 42);
    std::ranges::fill(kept, 1);
    fork_and_check(
        [&] {
          freed = {};
          world.allreduce(kept);
        },
        [&] {
          const bool as_at_the_fork =
              std::ranges::count(freed, 42) == 100'000 && std::ranges::count(kept, 1) == 100'000;
          std::ranges::fill(kept, -1);
          return as_at_the_fork;
        });
    world.allreduce(kept);
    expect(std::ranges::count(kept, 4) == 100'000);
  }));
}

TEST_CASE("a forked child has its own copy of a vector, and may free it and allocate others", "[processes]") {
  using shared_vector = std::vector<int, rondo::allocator<int>>;
  require_quiet_success(run_programs(2, [](const rondo::job& job) {
    rondo::communicator world{job};
    shared_vector data(100'000, 1);
    fork_and_check([&] { world.allreduce(data); },
                   [&] {
                     const bool as_at_the_fork = std::ranges::count(data, 1) == 100'000;
                     data = shared_vector{};
                     data = shared_vector(100'000, -1);
                     return as_at_the_fork && rondo::shared_size(data.data()) != 0;
                   });
    world.allreduce(data);
    expect(std::ranges::count(data, 4) == 100'000);
  }));
}

// The control thread opens descriptors in each pass, so it would otherwise send no heartbeat until the copy has ended.
TEST_CASE("a fork copies the heap without the lock that other threads need to open descriptors", "[footprint]") {
  const auto private_kibibytes = [] {
    std::ifstream status{"/proc/self/status"};
    for (std::string word; status >> word && word != "RssAnon:";) {
    }
    return *std::istream_iterator<long>{status};
  };
  const std::vector<char, rondo::allocator<char>> data(100 << 20);
  const long before = private_kibibytes();
  std::jthread forker;
  const std::scoped_lock guard{rondo::detail::os::process_state::get().lock};
  forker = std::jthread{[] { fork_and_check([] {}, [] { return true; }); }};
  CHECK_NOTHROW(wait_until([&] { return private_kibibytes() > before + (90 << 10); }));
}

TEST_CASE("no descriptor of rondo's takes the number of a standard stream that is closed", "[processes]") {
  const rondo::options path{.transport = GENERATE("shm", "tcp")};
  const bool before_joining = GENERATE(false, true);
  require_all(run_job(as::processes, 2, [&](const rondo::job& job) {
    const auto close_streams = [] {
      for (const int stream : {0, 1, 2}) ::close(stream);
    };
    if (before_joining) close_streams();
    rondo::communicator world{job, path};
    if (!before_joining) close_streams();
    for (std::array data{1}; data[0] < 30;) {
      world.sendrecv(data, 1 - world.rank(), data, 1 - world.rank());
      world.allreduce(data);
      for (const int stream : {0, 1, 2}) expect(::write(stream, "a log line\n", 11) < 0 && errno == EBADF);
    }
  }));
}

TEST_CASE("a fork takes no memory for the pages of an array that were never written", "[processes]") {
  require_quiet_success(run_programs(2, [](const rondo::job& job) {
    rondo::communicator world{job};
    auto sparse = world.allocate<char>(64 << 20);
    sparse[0] = sparse[sparse.size() - 1] = 7;
    fork_and_check([] {}, [&] { return sparse[0] == 7 && sparse[32 << 20] == 0 && sparse[sparse.size() - 1] == 7; });
    unsigned char resident = 1;
    expect(::mincore(&sparse[32 << 20], 1, &resident) == 0 && resident % 2 == 0);
  }));
}

}  // namespace test
