// Picks an algorithm by estimating each one's time, and cuts a call into segments.
//
// Everything here is integer arithmetic on values that all ranks share, so all ranks choose alike whatever their
// compilers. The choice never changes a result's bits.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <rondo/config/algorithm.hpp>
#include <rondo/config/tuning.hpp>
#include <rondo/core/alignment.hpp>
#include <rondo/core/coll_args.hpp>
#include <rondo/core/link_costs.hpp>
#include <rondo/schedule/schedule.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

// Segments in flight at once. Each has its own scratch and its own queue of messages.
inline constexpr std::size_t pipeline_depth = 2;
inline constexpr std::uint64_t most_scratch = 12 << 20;

// How large a call is, and among how many.
struct problem_size {
  problem_size(const participant_list& participants, const coll_args& task, std::uint64_t full_message_bytes)
      : full_message{full_message_bytes},
        n{static_cast<std::uint64_t>(participants.count())},
        rounds{static_cast<std::uint64_t>(std::bit_width(n - 1))},
        depth{static_cast<std::uint64_t>(std::bit_width(static_cast<unsigned>(participants.ranks() - 1)))},
        subtrees{participants.most_subtrees},
        seed_scratch{participants.largest == 1 ? 0 : subtrees},
        aligned{participants.regular && std::has_single_bit(n)} {
    // No product overflows, and no choice changes beyond this.
    constexpr std::uint64_t most = 1ULL << 32;
    bytes =
        std::min(most, std::min(most, task.bytes()) *
                           (traits_of(task.kind).has_shares() ? static_cast<std::size_t>(participants.ranks()) : 1));
    wide = task.fold.partial_size == task.element_size ? bytes : 2 * bytes;
    seed = participants.any_folded ? wide : bytes;
  }

  [[nodiscard]] std::uint64_t all_but_one(std::uint64_t total) const { return total - (total / n); }

  // For a schedule that cuts a segment into `messages` and keeps `copies` of it: enough for messages to reach full
  // speed, and little enough for scratch to stay bounded and in cache.
  [[nodiscard]] std::uint64_t segment_for(std::uint64_t messages, std::uint64_t copies) const {
    return std::min(messages * full_message, most_scratch / pipeline_depth / copies);
  }

  std::uint64_t full_message;
  std::uint64_t n, rounds, depth;        // the parties, and the logarithms of their number and of the ranks'
  std::uint64_t subtrees, seed_scratch;  // the most that one party brings, and of those in scratch
  bool aligned;
  std::uint64_t bytes = 0, wide = 0, seed = 0;  // of the vector, of a partial result, and of what a party brings
};

// Along the critical path.
struct schedule_cost {
  std::uint64_t hops, messages, sent, folded, segment;
};

// Whether an algorithm's parties can be hosts.
enum class host_support : std::uint8_t { ranks_only, regular_hosts, consecutive_hosts, equal_hosts, any_hosts };

struct schedule_algorithm {
  algorithm name;
  schedule (*build)(const schedule_args&);
  schedule_cost (*estimate)(const problem_size&);
  host_support hierarchy = host_support::ranks_only;
};

struct choice {
  const schedule_algorithm* how = nullptr;
  std::size_t rails = 0;  // how many of a host's ranks run the schedule, each on its slice; 0 if the parties are ranks
  std::uint64_t segment_bytes = 0;
};

// A run of the schedule covers `block` elements of each of its blocks.
struct segmentation {
  segmentation() = default;
  segmentation(const coll_args& task, const choice& chosen, int blocks) {
    const auto each = static_cast<std::size_t>(blocks);
    const std::size_t most = std::max<std::size_t>(chosen.segment_bytes / task.fold.partial_size / each, 1);
    const std::size_t across = traits_of(task.kind).has_shares() ? 1 : each * std::max<std::size_t>(chosen.rails, 1);
    segments = std::max<std::size_t>(divide_up(task.count, most * across), 1);
    block = task.pairwise() ? most : divide_up(divide_up(task.count, segments), across);
  }

  std::size_t segments = 0, block = 0;
};

// The largest call for which one-shot beats two-shot in a window. One-shot reads n-1 vectors from other cores, and
// takes one back from them to write it. Two-shot moves 2(n-1)/n of one, but waits for its peers twice, and where ranks
// share cores each wait is a round of the scheduler.
constexpr std::uint64_t one_shot_limit(std::uint64_t n, bool crowded) {
  const std::uint64_t bytes_moved_during_a_wait = crowded ? 48 << 10 : 1536;
  const std::uint64_t extra_moves_times_n = (n * n) - (2 * (n - 1));
  return std::max(shm_layout::inline_bytes, bytes_moved_during_a_wait * n / extra_moves_times_n);
}

class cost_model {
 public:
  // With `windows`, the ranks that `hosts` puts together may act as one party.
  [[gnu::cold]] cost_model(const placement& hosts, bool windows, transport::link_costs link,
                           forced_algorithms forced = {})
      : ranks_{participant_list::single_ranks(hosts.size())},
        hosts_{hosts},
        tiered_{windows && hosts_.count() > 1 && hosts_.largest > 1},
        link_{link},
        forced_{forced} {}

  [[nodiscard]] bool tiered() const { return tiered_; }
  [[nodiscard]] const participant_list& hosts() const { return hosts_; }
  [[nodiscard]] const participant_list& parties_of(const choice& chosen) const {
    return chosen.rails != 0 ? hosts_ : ranks_;
  }

  // Takes the rules of `table` that are about a communicator of this size, on so many hosts.
  [[gnu::cold]] void follow(const tuning_table& table, std::uint64_t hosts) {
    for (const tuning_rule& r : table.rules)
      if ((r.ranks == 0 || std::cmp_equal(r.ranks, ranks_.count())) && (r.hosts == 0 || r.hosts == hosts))
        rules_.push_back(r);
  }

  [[nodiscard]] bool has_demands() const { return forced_.any() || !rules_.empty(); }

  // What the user demands for a call, if anything. No rule fits an alltoallv, whose size differs from rank to rank.
  [[nodiscard]] algorithm demanded(const coll_args& task) const {
    for (const algorithm name : {forced_.broadcast, forced_.allreduce})
      if (needs_shared_memory(name) || (is_schedule(name) && has_algorithm(task.kind, name))) return name;
    for (const tuning_rule& r : rules_)
      if (r.kind == task.kind && task.bytes() >= r.from && task.bytes() <= r.to && !task.pairwise()) return r.how;
    return algorithm::automatic;
  }

  [[nodiscard, gnu::noinline]] choice choose(std::span<const schedule_algorithm> candidates,
                                             const coll_args& task) const {
    const algorithm wanted = task.pairwise() ? algorithm::direct : demanded(task);
    choice best;
    std::uint64_t least = 0;
    for (const schedule_algorithm& c : candidates) {
      if (is_schedule(wanted) && c.name != wanted) continue;
      const bool by_host = allows_hosts(c, task);
      const problem_size s{by_host ? hosts_ : ranks_, task, link_.full_message_bytes};
      const schedule_cost e = c.estimate(s);
      const std::uint64_t time = nanoseconds(e, s, by_host || hosts_.count() == 1 ? 1 : hosts_.largest);
      if (best.how != nullptr && time >= least) continue;
      least = time;
      best = {&c, by_host ? rails(task) : 0, e.segment};
    }
    return best;
  }

  // Up to this size, copying a buffer in and out again costs less than a call of its own.
  [[nodiscard]] std::uint64_t fusion_limit() const {
    constexpr std::uint64_t copied_per_nanosecond = 8;
    return std::min<std::uint64_t>((link_.latency_ns + link_.message_ns) * copied_per_nanosecond / 2, 128 << 10);
  }

 private:
  [[nodiscard]] bool allows_hosts(const schedule_algorithm& c, const coll_args& task) const {
    // A window's slot must hold one element for each rank.
    if (!tiered_ || task.element_size > (128 << 10) / hosts_.largest) return false;
    switch (c.hierarchy) {
      case host_support::ranks_only: return false;
      case host_support::regular_hosts: return hosts_.regular;
      case host_support::consecutive_hosts: return hosts_.consecutive;
      // These take a step in the window for each host, which tiny shares do not repay.
      case host_support::equal_hosts: return hosts_.smallest == hosts_.largest && task.bytes() >= 1024;
      default: return true;
    }
  }

  [[nodiscard]] std::size_t rails(const coll_args& task) const {
    constexpr std::size_t least_slice = 32 << 10;
    if (traits_of(task.kind).has_shares()) return hosts_.smallest;
    return std::clamp<std::size_t>(task.bytes() / least_slice, 1, hosts_.smallest);
  }

  // `sharers` parties send through one link. From the second segment on, the link's time and the rank's own overlap,
  // but not wholly: the kernel's part of sending runs on the same core.
  [[nodiscard]] std::uint64_t nanoseconds(const schedule_cost& e, const problem_size& s, std::uint64_t sharers) const {
    constexpr std::uint64_t folded_per_nanosecond = 16;
    const std::uint64_t segments = std::max<std::uint64_t>(1, divide_up(s.wide, e.segment));
    const std::uint64_t on_link = e.sent * 1000 / std::max<std::uint64_t>(1, link_.megabytes_per_second) * sharers;
    const std::uint64_t on_core =
        (std::max(e.hops, e.messages * segments) * link_.message_ns) + (e.folded / folded_per_nanosecond);
    const std::uint64_t hidden = std::min(on_link, on_core) * 3 / 4;
    return (e.hops * link_.latency_ns) + on_link + on_core - (hidden - (hidden / segments));
  }

  participant_list ranks_, hosts_;
  bool tiered_;
  transport::link_costs link_;
  forced_algorithms forced_;
  std::vector<tuning_rule> rules_;
};

}  // namespace rondo::detail
