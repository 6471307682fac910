// One chaos trial of joins. Ranks run a `rondo::state` whose steps are checked against the oracle. In each of a few
// rounds newcomers start, and a fault lands while they join.
#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "chaos/trial_rank.hpp"
#include "support/hosts.hpp"
#include "support/scratch_directory.hpp"

namespace test::chaos {

enum class join_fault : std::uint8_t { none, kill_newcomer, kill_rank_0, kill_any, kill_two, resets, freeze, cut };
inline constexpr std::array<std::string_view, 8> join_fault_names{
    "none",   "SIGKILL of a newcomer", "SIGKILL of rank 0", "SIGKILL of any rank", "SIGKILL of two ranks",
    "resets", "SIGSTOP of any rank",   "cut link"};

inline constexpr int most_processes = 12;

struct growth_report {
  enum class end : std::uint8_t { vanished, finished, failed, broken };

  std::atomic<int> rank = -1, size = 0;  // as of the last time that it got the state
  bool is_newcomer = false;
  end how = end::vanished;
  errc code{};
  std::array<char, 1024> words{};
  rank_set finished_with = 0;  // the processes of its last communicator
  std::uint64_t steps = 0, history = 0, verified = 0;
};

struct growth_state {
  std::atomic<bool> finish = false;
  std::array<growth_report, most_processes> reports;
  int started = 0;
  rank_set killed = 0;
};

class growth_trial {
 public:
  // It moves the calling process into the trial's network, and the ranks end with that process.
  growth_trial(std::uint64_t seed, growth_state& shared)
      : what_{fault_of(seed)},
        shared_{shared},
        random_{seed},
        host_count_{what_ == join_fault::cut || what_ == join_fault::resets ? 2 + below(2) : 1 + below(3)},
        hosts_{host_count_, "10.1.0."},
        cases_{seed} {
    options_.transport = below(3) == 0 ? "tcp" : "automatic";
    options_.security = below(4) == 0 ? "authenticated" : "encrypted";
    options_.secret = "chaos";
    options_.timeout = 20s;
    options_.liveness = liveness;
    options_.log = "off";
    options_.ticket_file = folder_.path + "/ticket";
  }

  static join_fault fault_of(std::uint64_t seed) { return static_cast<join_fault>(seed % join_fault_names.size()); }

  // A rank that is frozen or cut off comes back once the others have dealt with it, or while they do.
  void run() {
    const int members = 1 + below(4);
    const int first_host = below(host_count_);
    for (int rank = 0; rank < members; ++rank)
      start(rank == 0 ? first_host : below(host_count_),
            rondo::job::at(text("10.1.0.", first_host + 1, ":29400"), rank, members));
    await_calm();
    const int rounds = what_ >= join_fault::freeze ? 1 : 1 + below(3);
    for (int round = 0; round < rounds && running() != 0; ++round) {
      const rank_set holders = running();
      for (int newcomers = 1 + below(2); newcomers != 0 && std::popcount(running()) < most_ranks; --newcomers)
        start(below(host_count_), rondo::job::into(options_.ticket_file.value_or("")));
      std::this_thread::sleep_for(1us * below(1000 << below(7)));
      strike(holders);
      await_calm();
    }
    shared_.finish = true;
    await([&] { return running() == 0; });
  }

 private:
  int below(int limit) { return static_cast<int>(random_() % static_cast<unsigned>(limit)); }

  growth_report& report_of(int number) { return shared_.reports.at(static_cast<std::size_t>(number)); }

  void start(int host, const rondo::job& job) {
    const int number = shared_.started++;
    report_of(number).is_newcomer = job.rank() == rondo::no_rank;
    pids_.push_back(::fork());
    expect(pids_.back() >= 0, "to fork");
    if (pids_.back() != 0) return;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    hosts_.join(host);
    be_a_rank(job, number);
    ::_exit(0);
  }

  void be_a_rank(const rondo::job& job, int number) {
    growth_report& report = report_of(number);
    const std::ptrdiff_t descriptors = entries_in("/proc/self/fd");
    const std::ptrdiff_t threads = entries_in("/proc/self/task");
    const auto keep = [&](const std::exception& problem) {
      std::string_view{problem.what()}.copy(report.words.data(), report.words.size() - 1);
    };
    try {
      growth_report::end how = growth_report::end::finished;
      try {
        take_part(job, number, report);
      } catch (const rondo::error& problem) {
        keep(problem);
        report.code = problem.code();
        how = growth_report::end::failed;
      }
      expect(entries_in("/proc/self/fd") == descriptors, "that no descriptor is left");
      wait_until([&] { return entries_in("/proc/self/task") == threads; });
      report.how = how;
    } catch (const std::exception& problem) {
      keep(problem);
      report.how = growth_report::end::broken;
    }
  }

  // `history` is a hash of who took each step, so two jobs cannot have the same. `total` must not depend on that.
  void take_part(const rondo::job& job, int number, growth_report& report) {
    rondo::communicator world{job, options_};
    std::uint64_t history = 0;
    std::uint64_t total = 0;
    std::mt19937_64 own{static_cast<unsigned>(number)};
    host_place place;
    rondo::state state{world, history, total};
    state.on_change = [&] {
      report.rank = world.rank();
      report.size = world.size();
    };
    state.run(1'000'000'000, [&](std::uint64_t step) {
      expect(total == step * (step - 1) / 2, "that each step counts once");
      total += step;
      history = (history * 1'000'003) + world.allreduce(only(number), rondo::bit_or);
      expect(world.allreduce(history, rondo::max) == history, "that all ranks have the same history");
      const std::vector<call_case>& cases = cases_.for_size(world.size());
      call_buffers buffers{cases[step % cases.size()], world.rank(), own, place};
      buffers.perform(world);
      buffers.verify("growth", place);
      ++report.verified;
      std::this_thread::sleep_for(500us);
      return world.allreduce(shared_.finish ? 1 : 0, rondo::min) == 0;
    });
    report.finished_with = world.allreduce(only(number), rondo::bit_or);
    report.steps = state.step;
    report.history = history;
  }

  int one_of(rank_set candidates) {
    for (int skip = below(std::popcount(candidates)); skip != 0; --skip) candidates &= candidates - 1;
    return std::countr_zero(candidates);
  }

  // One of `holders`, who have the state, is always left.
  void kill_one_of(rank_set candidates, rank_set holders) {
    if (std::has_single_bit(holders & ~shared_.killed)) candidates &= ~holders;
    candidates &= ~shared_.killed;
    if (candidates == 0) return;
    const int victim = one_of(candidates);
    shared_.killed |= only(victim);
    signal(victim, SIGKILL);
  }

  void strike(rank_set holders) {
    const rank_set all = running();
    rank_set rank_0 = 0;
    for (int number = 0; number < shared_.started; ++number) rank_0 |= report_of(number).rank == 0 ? only(number) : 0;
    switch (what_) {
      case join_fault::none: return;
      case join_fault::kill_newcomer: return kill_one_of(all & ~holders, holders);
      case join_fault::kill_rank_0: return kill_one_of(all & rank_0, holders);
      case join_fault::kill_any: return kill_one_of(all, holders);
      case join_fault::kill_two:
        kill_one_of(all, holders);
        std::this_thread::sleep_for(1us * below(1000 << below(7)));
        return kill_one_of(all, holders);
      case join_fault::resets:
        for (int times = 0; times < 3; ++times) hosts_.reset_connections(below(host_count_));
        return;
      case join_fault::freeze: {
        const int victim = one_of(all);
        signal(victim, SIGSTOP);
        std::this_thread::sleep_for(1ms * below(5 * liveness / 1ms));
        return signal(victim, SIGCONT);
      }
      case join_fault::cut:
        hosts_.ip(0, "link set port1 nomaster");
        std::this_thread::sleep_for(1ms * below(5 * liveness / 1ms));
        return hosts_.ip(0, "link set port1 master wire");
    }
  }

  void signal(int number, int which) {
    if (const pid_t pid = pids_[static_cast<std::size_t>(number)]; pid != 0) ::kill(pid, which);
  }

  rank_set running() {
    rank_set processes = 0;
    for (int number = 0; pid_t & pid : pids_) {
      if (pid != 0 && ::waitpid(pid, nullptr, WNOHANG) == pid) pid = 0;
      processes |= pid != 0 ? only(number) : 0;
      ++number;
    }
    return processes;
  }

  // Until all processes that are left have the state, and are one job. Two jobs would never get there.
  void await_calm() {
    await([&] {
      const rank_set left = running();
      bool calm = (left & shared_.killed) == 0;
      for (int number = 0; number < shared_.started; ++number)
        calm &= (left & only(number)) == 0 || report_of(number).size == std::popcount(left);
      return calm;
    });
  }

  void await(const std::function<bool()>& holds) {
    for (; !holds(); std::this_thread::sleep_for(500us))
      expect(clock::now() < deadline_, text("that there is one job and nothing hangs, but these run on: ", running()));
  }

  join_fault what_;
  growth_state& shared_;
  std::mt19937_64 random_;
  int host_count_;
  network hosts_;
  call_mix cases_;
  scratch_directory folder_;
  rondo::options options_;
  std::vector<pid_t> pids_;  // zero once reaped
  clock::time_point deadline_ = clock::now() + 90s;
};

}  // namespace test::chaos
