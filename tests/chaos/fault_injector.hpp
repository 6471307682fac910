// Runs one chaos trial on hosts of its own: it starts the ranks, sends junk to their ports, and injects the faults.
#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <random>
#include <rondo/os/socket.hpp>

#include "chaos/trial_rank.hpp"
#include "support/hosts.hpp"

namespace test::chaos {

class fault_injector {
 public:
  // It moves the calling process into the trial's network, and the ranks end with that process.
  fault_injector(const plan& p, shared_state& shared)
      : plan_{p}, shared_{shared}, hosts_{p.hosts, "10.1.0."}, random_{p.seed} {
    call_mix cases{p.seed};
    cases.for_size(p.size);
    for (int rank = 0; rank < p.size; ++rank) {
      pids_.push_back(::fork());
      expect(pids_.back() >= 0, "to fork");
      if (pids_.back() != 0) continue;
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      hosts_.join(p.host_of[static_cast<std::size_t>(rank)]);
      trial_rank{p, rank, cases, shared}.run();
      ::_exit(0);
    }
    hosts_.join(0);
  }

  void run() {
    if (!plan_.during_start_up) pester_until([&] { return shared_.joined == plan_.size || running() == 0; });
    std::this_thread::sleep_for(plan_.delay);
    disturb();
    strike();
    if (plan_.beside == disturbance::resets) reset_for(plan_.disturbed_for);
    if (plan_.second_victim >= 0) {
      pester_until([&] { return shared_.shrinking != 0 || (running() & ~plan_.hit()) == 0; });
      std::this_thread::sleep_for(plan_.second_delay);
      signal(plan_.second_victim, SIGKILL);
    }
    shared_.finish = true;
    if (plan_.beside == disturbance::resets) reset_for(20ms);  // among the last calls and the goodbyes
    if (plan_.what >= fault::freeze) {
      pester_until([&] { return (plan_.comes_back_early && shared_.shrunk != 0) || (running() & ~plan_.hit()) == 0; });
      plan_.what == fault::cut ? hosts_.ip(0, "link set port1 master wire") : signal(plan_.victim, SIGCONT);
    }
    pester_until([&] { return running() == 0; });
  }

 private:
  // The fault comes as the disturbance ends, while the ranks are still recovering.
  void disturb() {
    const int host = plan_.disturbed_host;
    const auto filter_for_a_while = [&](const std::string& rule) {
      hosts_.filter(host, rule);
      std::this_thread::sleep_for(plan_.disturbed_for);
      hosts_.clear_filter(host);
    };
    switch (plan_.beside) {
      case disturbance::none: return;
      case disturbance::resets: return reset_for(plan_.disturbed_for);
      case disturbance::gap:
        for (int other = 0; other < plan_.hosts; ++other)
          if (other != host) hosts_.filter(other, text("ip saddr 10.1.0.", host + 1, " drop"));
        filter_for_a_while("iifname wire drop");
        for (int other = 0; other < plan_.hosts; ++other)
          if (other != host) hosts_.clear_filter(other);
        return;
      case disturbance::forgotten_flows: return hosts_.forget_flows(host);
      case disturbance::one_way_loss: return filter_for_a_while("iifname wire drop");
      case disturbance::large_packet_loss:
        return filter_for_a_while(text("iifname wire meta length > ", 300 + (random_() % 1200), " drop"));
      case disturbance::refusals: return filter_for_a_while("iifname wire meta l4proto tcp reject with tcp reset");
      case disturbance::suspension:
        for (int rank = 0; rank < plan_.size; ++rank) signal(rank, SIGSTOP);
        std::this_thread::sleep_for(plan_.disturbed_for * (plan_.what == fault::none ? 2 : 1));
        for (int rank = 0; rank < plan_.size; ++rank) signal(rank, SIGCONT);
    }
  }

  // Resets all of some host's connections, again and again.
  void reset_for(clock::duration length) {
    const clock::time_point end = clock::now() + length;
    do {
      hosts_.reset_connections(static_cast<int>(random_() % static_cast<unsigned>(plan_.hosts)));
      std::this_thread::sleep_for(1ms * (random_() % 100));
    } while (clock::now() < end);
  }

  void strike() {
    if (plan_.what == fault::cut) hosts_.ip(0, "link set port1 nomaster");  // packets vanish, and no host is told
    shared_.struck_at = clock::now();
    if (plan_.what == fault::kill) signal(plan_.victim, SIGKILL);
    if (plan_.what == fault::pause || plan_.what == fault::freeze) signal(plan_.victim, SIGSTOP);
    if (plan_.what == fault::pause) {
      std::this_thread::sleep_for(liveness / 6);
      signal(plan_.victim, SIGCONT);
    }
    if (plan_.what < fault::leave || plan_.what > fault::mismatch) return;
    shared_.misbehave = true;
    pester_until([&] { return !shared_.misbehave || running() == 0; });
  }

  // Returns when it has taken effect.
  void signal(int rank, int number) {
    const pid_t pid = pids_[static_cast<std::size_t>(rank)];
    if (pid == 0) return;
    ::kill(pid, number);
    siginfo_t ignored{};
    if (number != SIGCONT)
      ::waitid(P_PID, static_cast<id_t>(pid), &ignored, WEXITED | WNOWAIT | (number == SIGSTOP ? WSTOPPED : 0));
  }

  rank_set running() {
    rank_set ranks = 0;
    for (int rank = 0; pid_t & pid : pids_) {
      if (pid != 0 && ::waitpid(pid, nullptr, WNOHANG) == pid) pid = 0;
      ranks |= pid != 0 ? only(rank) : 0;
      ++rank;
    }
    return ranks;
  }

  void pester_until(const std::function<bool()>& holds) {
    for (; !holds(); std::this_thread::sleep_for(300us)) {
      expect(clock::now() < deadline_, text("that nothing hangs, but these ranks do: ", running()));
      if (random_() % 16 == 0) probe();
    }
  }

  // A connection from outside the job sends its bytes in the next round, and closes some rounds later.
  void probe() {
    namespace os = rondo::detail::os;
    using namespace std::string_view_literals;
    constexpr std::array noises{
        ""sv, "abc"sv, "GET / HTTP/1.1\r\n\r\n"sv, "\xff\xff\xff\xff"sv, "\7\0\0\0\5rondo\1"sv, "\x16\3\1\2\0\1"sv};
    const std::string_view noise = noises.at(random_() % noises.size());
    if (!strangers_.empty()) os::send_some(strangers_.back(), noise.data(), noise.size());
    if (strangers_.size() == 100) strangers_.erase(strangers_.begin() + static_cast<std::ptrdiff_t>(random_() % 100));
    const auto host = os::address::parse(text("10.1.0.", 1 + (random_() % static_cast<unsigned>(plan_.hosts))));
    const int port = random_() % 3 == 0 ? 29400 : 7000 + static_cast<int>(random_() % 3);
    strangers_.push_back(os::start_connecting(host.value_or(os::address{}).at(port)).socket);
    if (random_() % 4 == 0) strangers_.pop_back();
  }

  const plan& plan_;
  shared_state& shared_;
  network hosts_;
  std::mt19937_64 random_;
  std::vector<pid_t> pids_;  // zero once reaped
  std::vector<rondo::detail::os::descriptor> strangers_;
  clock::time_point deadline_ = clock::now() + 60s;
};

}  // namespace test::chaos
