// Times recovery and joins on 8 ranks, which make allreduces of 1 KiB without a pause. It prints three rows of a table.
//
//   scale-elastic RENDEZVOUS [NAMESPACE...]    the ranks take those network namespaces in turn, as their hosts
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <exception>
#include <functional>
#include <new>
#include <rondo/api.hpp>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;
using clock = std::chrono::steady_clock;

constexpr int ranks = 8;
constexpr int trials = 25;

// In memory that all processes of a trial share.
struct shared_results {
  std::atomic<int> running = 0;
  std::atomic<clock::time_point> killed_at;
  std::atomic<double> result = 0, baseline = 0;
  std::array<char, 16384> ticket{};
};

struct cluster {
  std::string rendezvous;
  std::vector<std::string> hosts;

  [[nodiscard]] pid_t start(int number, const std::function<void()>& body) const {
    const pid_t pid = ::fork();
    if (pid < 0) throw std::runtime_error{"cannot fork"};
    if (pid != 0) return pid;
    try {
      const std::string host = hosts.empty() ? "" : hosts[static_cast<std::size_t>(number) % hosts.size()];
      if (!host.empty() && ::setns(::open(host.c_str(), O_RDONLY | O_CLOEXEC), CLONE_NEWNET) != 0)
        throw std::runtime_error{"cannot enter " + host};
      body();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
      ::_exit(1);
    }
    ::_exit(0);
  }

  [[nodiscard]] std::vector<pid_t> start_job(int size, const std::function<void(rondo::communicator&)>& body) const {
    std::vector<pid_t> pids(static_cast<std::size_t>(size));
    for (int rank = 0; rank < size; ++rank)
      pids[static_cast<std::size_t>(rank)] = start(rank, [&] {
        rondo::communicator world{rondo::job::at(rendezvous, rank, size), {.secret = "benchmark"}};
        body(world);
      });
    return pids;
  }
};

double milliseconds_since(clock::time_point start) {
  return std::chrono::duration<double, std::milli>{clock::now() - start}.count();
}

void take_step(rondo::communicator& world) {
  std::array<float, 256> data{};
  world.allreduce(data);
}

void await_running(const shared_results& shared, int size) {
  for (const clock::time_point start = clock::now(); shared.running != size; std::this_thread::sleep_for(1ms))
    if (clock::now() - start > 30s) throw std::runtime_error{"the ranks have not started"};
  std::this_thread::sleep_for(50ms);
}

void await_ranks() {
  for (int status = 0; ::wait(&status) > 0;)
    if (WIFEXITED(status) && WEXITSTATUS(status) != 0) throw std::runtime_error{"a rank has failed"};
}

// From the SIGKILL until the slowest survivor has finished an allreduce.
void time_recovery(const cluster& where, shared_results& shared, int trial) {
  const std::vector<pid_t> pids = where.start_job(ranks, [&](rondo::communicator& world) {
    try {
      for (++shared.running;;) take_step(world);
    } catch (const rondo::error&) {
      world = world.shrink();
    }
    take_step(world);
    shared.result = world.allreduce(milliseconds_since(shared.killed_at), rondo::max);
  });
  await_running(shared, ranks);
  shared.killed_at = clock::now();
  ::kill(pids[static_cast<std::size_t>(trial % ranks)], SIGKILL);
  await_ranks();
}

// The longest time on any member from the end of one allreduce to the end of the next, when the eighth rank joins.
void time_join(const cluster& where, shared_results& shared, int /*trial*/) {
  std::ignore = where.start_job(ranks - 1, [&](rondo::communicator& world) {
    const std::string ticket = world.open();
    if (world.rank() == 0) ticket.copy(shared.ticket.data(), shared.ticket.size() - 1);
    double stall = 0;
    for (++shared.running; world.size() != ranks;) {
      const clock::time_point start = clock::now();
      if (rondo::communicator larger = world.grow()) world = std::move(larger);
      take_step(world);
      stall = milliseconds_since(start);
    }
    shared.result = world.allreduce(stall, rondo::max);
  });
  await_running(shared, ranks - 1);
  std::ignore = where.start(ranks - 1, [&] {
    rondo::communicator world{rondo::job::into(shared.ticket.data())};
    take_step(world);
    std::ignore = world.allreduce(0.0, rondo::max);
  });
  await_ranks();
}

// The two calls alternate in blocks, so that both meet the same noise.
void time_idle_grow(const cluster& where, shared_results& shared, int /*trial*/) {
  std::ignore = where.start_job(ranks, [&](rondo::communicator& world) {
    constexpr int calls = 100;
    constexpr int blocks = 4;
    const auto time = [&](auto call) {
      world.barrier();
      const clock::time_point start = clock::now();
      for (int i = 0; i < calls; ++i) call();
      return milliseconds_since(start) / (calls * blocks);
    };
    world.open();
    double growing = 0;
    double waiting = 0;
    for (int block = 0; block < blocks; ++block) {
      growing += time([&] { std::ignore = world.grow(); });
      waiting += time([&] { world.barrier(); });
    }
    shared.result = world.allreduce(growing, rondo::max);
    shared.baseline = world.allreduce(waiting, rondo::max);
  });
  await_ranks();
}

void print_row(const char* name, const cluster& where, void (*run)(const cluster&, shared_results&, int)) {
  void* const memory =
      ::mmap(nullptr, sizeof(shared_results), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::runtime_error{"cannot map memory"};
  std::vector<double> results;
  std::vector<double> baselines;
  for (int trial = 0; trial < trials; ++trial) {
    shared_results& shared = *new (memory) shared_results;
    run(where, shared, trial);
    results.push_back(shared.result);
    baselines.push_back(shared.baseline);
  }
  ::munmap(memory, sizeof(shared_results));
  std::ranges::sort(results);
  std::ranges::sort(baselines);
  std::printf("| %s | %zu | %.3g | %.3g |", name, std::max<std::size_t>(where.hosts.size(), 1), results[trials / 2],
              results.back());
  if (baselines.back() != 0) std::printf(" %.3g", baselines[trials / 2]);
  std::printf(" |\n");
  std::fflush(stdout);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error{"usage: scale-elastic RENDEZVOUS [NAMESPACE...]"};
  const cluster where{argv[1], {argv + 2, argv + argc}};
  print_row("from SIGKILL to the next allreduce", where, time_recovery);
  print_row("the members' stall in a join", where, time_join);
  print_row("`grow()` with nobody waiting", where, time_idle_grow);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
