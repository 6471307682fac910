// One chaos trial: what its seed decides, and what its ranks report.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "support/ranks.hpp"

namespace test::chaos {

using clock = std::chrono::steady_clock;
using rank_set = unsigned;  // of the ranks that the job began with

enum class fault : std::uint8_t { none, pause, kill, leave, abort, mismatch, freeze, cut };
inline constexpr std::array<std::string_view, 8> fault_names{"probes only", "short SIGSTOP", "SIGKILL", "early exit",
                                                             "abort",       "mismatch",      "SIGSTOP", "cut link"};

// What the network and the scheduler do beside the fault. None of it may cause an error, or get a live rank named.
enum class disturbance : std::uint8_t {
  none,
  resets,
  gap,
  forgotten_flows,
  one_way_loss,
  large_packet_loss,
  refusals,
  suspension
};
inline constexpr std::array<std::string_view, 8> disturbance_names{"none",
                                                                   "resets",
                                                                   "gap",
                                                                   "forgotten flows",
                                                                   "one-way loss",
                                                                   "loss of large packets",
                                                                   "a firewall that resets and refuses",
                                                                   "suspension of all ranks"};

// Which faults a run has: all kinds, or only `fault::none`, each time with a disturbance.
enum class campaign : std::uint8_t { all_faults, no_deaths };

inline constexpr int most_ranks = 8;
inline constexpr auto liveness = 1500ms;
inline constexpr auto timeout = 5s;

constexpr rank_set only(int rank) { return 1U << static_cast<unsigned>(rank); }

struct plan {
  plan(std::uint64_t number, campaign kind) : seed{number} {
    std::mt19937_64 random{seed};
    const auto below = [&](int limit) { return static_cast<int>(random() % static_cast<unsigned>(limit)); };
    what = kind == campaign::no_deaths ? fault::none : static_cast<fault>(seed % fault_names.size());
    beside = static_cast<disturbance>(kind == campaign::no_deaths ? 1 + (seed % 7) : (seed + (seed / 8)) % 8);
    const bool needs_network = what == fault::cut || (beside != disturbance::none && beside != disturbance::suspension);
    size = 2 + below(most_ranks - 1);
    hosts = needs_network ? 2 + below(2) : 1 + below(3);
    for (int rank = 0; rank < size; ++rank) host_of.push_back(below(hosts));
    victim = below(size);
    if (needs_network) {  // host 0 has the bridge
      host_of[static_cast<std::size_t>(victim)] = 1;
      host_of[static_cast<std::size_t>((victim + 1) % size)] = 0;
    }
    if (size >= 4 && what >= fault::kill && what != fault::cut && below(2) == 0)
      second_victim = (victim + 1 + below(size - 1)) % size;
    during_start_up = below(5) == 0 && beside != disturbance::refusals;  // which end a start-up
    delay = std::chrono::microseconds{below(during_start_up ? 3000 * size : 30'000)};
    second_delay = std::chrono::microseconds{below(1000 * size)};
    comes_back_early = below(2) == 0;
    disturbed_host = below(hosts);
    // Beside a fault it is short, so that the ranks are never out of touch for so long that a death is in doubt.
    disturbed_for = what == fault::none ? 1ms * below(liveness / 1ms * 9 / 10) : 1ms * below(liveness / 1ms / 5);
    if (beside == disturbance::suspension && what == fault::none && below(8) == 0) disturbed_for = timeout + 1s;

    const std::vector<rondo::options> paths = every_path();
    chosen = paths[random() % paths.size()];
    if (hosts > 1 && chosen.algorithm.value_or("").ends_with("shot")) chosen.algorithm.reset();
    if (hosts > 1 && chosen.transport == "shm") chosen.transport = "shm+tcp";
    chosen.ports = "7000-7007";
    chosen.secret = "chaos";
    chosen.timeout = timeout;
    chosen.security = below(4) == 0 ? "authenticated" : "encrypted";
    chosen.liveness = liveness;
    chosen.log = "off";
  }

  [[nodiscard]] rank_set everyone() const { return only(size) - 1; }

  // Those that the first fault hits.
  [[nodiscard]] rank_set hit() const {
    rank_set ranks = what <= fault::pause ? 0 : only(victim);
    for (int rank = 0; what == fault::cut && rank < size; ++rank)
      ranks |= host_of[static_cast<std::size_t>(rank)] == 1 ? only(rank) : 0;
    return ranks;
  }

  // Whether a rank may be killed while it has no connection whose close would prove that.
  [[nodiscard]] bool may_hide_a_death() const {
    return beside == disturbance::resets || beside == disturbance::forgotten_flows || beside == disturbance::refusals;
  }

  [[nodiscard]] std::string to_string() const {
    std::string places;
    for (const int host : host_of) places += text(host);
    return text("seed ", seed, ": ", fault_names.at(static_cast<std::size_t>(what)), " of rank ", victim, " after ",
                delay.count(), " us", during_start_up ? " of start-up" : "", ", second victim ", second_victim,
                ", hosts ", places, ", ", name_of(chosen), ", ", chosen.security.value_or(""), "; ",
                disturbance_names.at(static_cast<std::size_t>(beside)), " at host ", disturbed_host, " for ",
                disturbed_for / 1ms, " ms");
  }

  std::uint64_t seed;
  fault what;
  disturbance beside;
  int disturbed_host;
  std::chrono::milliseconds disturbed_for;
  int size, hosts, victim, second_victim = -1;  // the second is killed during shrink
  std::vector<int> host_of;
  bool during_start_up, comes_back_early;  // a frozen rank or a cut link, as soon as a shrink has ended
  std::chrono::microseconds delay, second_delay;
  rondo::options chosen;
};

struct report {
  enum class end : std::uint8_t { vanished, finished, left, never_joined, shut_out, broken };

  end how = end::vanished;
  std::array<char, 1024> words{};  // of what ended it

  // The first error.
  errc code{};
  rank_set blamed = 0;
  clock::time_point when;
  std::array<char, 1024> first_words{};

  std::array<rank_set, 4> memberships{};  // after each shrink
  std::size_t shrinks = 0;
  clock::duration longest_shrink{};
  std::uint64_t verified = 0;  // calls
};

// In memory that all of a trial's processes share.
struct shared_state {
  std::atomic<int> joined = 0, shrinking = 0, shrunk = 0;
  std::atomic<bool> misbehave = false, finish = false;
  std::atomic<clock::time_point> struck_at;
  std::array<report, most_ranks> reports;
};

}  // namespace test::chaos
