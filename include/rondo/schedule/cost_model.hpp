// Estimates how long a schedule takes. The selector compares these prices, and makes the choice.
//
// It is all integer arithmetic, so that ranks get the same prices whatever their compilers.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <rondo/config/algorithm.hpp>
#include <rondo/core/alignment.hpp>
#include <rondo/core/collective.hpp>
#include <rondo/core/link_costs.hpp>
#include <rondo/schedule/schedule.hpp>

namespace rondo::detail {

// How many segments of a call are in flight at once. On the host they use at most `max_scratch_bytes` together.
// Where stages in shared memory come before and after the schedule, a third keeps the links busy during those.
inline constexpr std::size_t pipeline_depth = 2, hierarchical_pipeline_depth = 3;
inline constexpr std::uint64_t max_scratch_bytes = 12 << 20;

// What bounds one rail's part of a segment.
struct segment_limits {
  std::uint64_t full_message_bytes;  // the length at which a message reaches the link's speed
  std::uint64_t scratch_bytes = max_scratch_bytes / pipeline_depth;
  std::uint64_t bytes = scratch_bytes;
};

// How large a call is, and among how many participants.
struct problem_size {
  // `call_bytes` are those of the vector, or of one share. Partial results have `widening` times as many.
  problem_size(const participant_list& participants, collective kind, std::uint64_t call_bytes, std::uint64_t widening,
               segment_limits segment)
      : limits{segment},
        n{static_cast<std::uint64_t>(participants.count())},
        rounds{static_cast<std::uint64_t>(std::bit_width(n - 1))},
        depth{static_cast<std::uint64_t>(std::bit_width(static_cast<unsigned>(participants.ranks() - 1)))},
        subtrees{participants.most_subtrees},
        subtrees_in_scratch{participants.largest == 1 ? 0 : subtrees},
        aligned{participants.regular && std::has_single_bit(n)} {
    // The cap keeps every product from overflowing, and no choice changes beyond it.
    constexpr std::uint64_t cap = 1ULL << 32;
    const std::uint64_t shares = traits_of(kind).has_shares() ? static_cast<std::uint64_t>(participants.ranks()) : 1;
    bytes = std::min(cap, std::min(cap, call_bytes) * shares);
    partial_bytes = widening * bytes;
    contribution_bytes = participants.any_folded ? partial_bytes : bytes;
  }

  // (n-1)/n of `total`.
  [[nodiscard]] std::uint64_t all_but_one(std::uint64_t total) const { return total - (total / n); }

  // The bytes of a segment, for a schedule that cuts it into `messages` and keeps `copies` of it: enough for messages
  // to reach full speed, and little enough for scratch to stay bounded and in cache.
  [[nodiscard]] std::uint64_t segment_for(std::uint64_t messages, std::uint64_t copies) const {
    return std::min({messages * limits.full_message_bytes, limits.scratch_bytes / copies, limits.bytes});
  }

  segment_limits limits;
  std::uint64_t n;                    // participants
  std::uint64_t rounds, depth;        // ceil(log2) of the number of participants, and of ranks
  std::uint64_t subtrees;             // the most that one participant contributes to a reduction
  std::uint64_t subtrees_in_scratch;  // none for a single rank, whose contribution is its input
  bool aligned;                       // n is a power of two, and each participant is one subtree of the canonical order
  std::uint64_t bytes = 0;            // of the vector, or of all shares
  std::uint64_t partial_bytes = 0;    // of the same as a partial result
  std::uint64_t contribution_bytes = 0;  // of one subtree that a participant contributes
};

// What a schedule does along its critical path, and how it wants a call to be cut.
struct schedule_cost {
  std::uint64_t hops;
  std::uint64_t messages;  // for each segment
  std::uint64_t sent_bytes;
  std::uint64_t folded_bytes;   // or copied
  std::uint64_t segment_bytes;  // the most, counted as partial results
  std::uint64_t blocks = 1;     // the `blocks` of the schedule, which are known here without building it
};

// On which placements an algorithm can have whole hosts for its participants.
enum class host_support : std::uint8_t {
  ranks_only,
  regular_hosts,      // each host is one subtree of the canonical order, and all but the last have the same size
  consecutive_hosts,  // each host has consecutive ranks
  equal_hosts,        // all hosts have the same number of ranks
  any_hosts,
};

struct schedule_algorithm {
  algorithm name;
  schedule (*build)(const schedule_args&);
  schedule_cost (*estimate)(const problem_size&);
  host_support hierarchy = host_support::ranks_only;
};

// The logarithmic schedules share their few peers. A connection to any other is paid for once, so a call bears a part
// of its price. A schedule that needs more connections than a rank can have is the last resort.
inline std::uint64_t price_of_connections(const schedule_cost& cost, const problem_size& size,
                                          const transport::link_costs& link) {
  constexpr std::uint64_t calls_per_connection = 1000;
  const std::uint64_t peers = std::min(cost.messages, size.n - 1);
  if (peers > link.max_connections && peers > 4 * size.rounds) return std::uint64_t{1} << 62;
  return (peers - std::min(peers, 4 * size.rounds)) * link.connection_ns / calls_per_connection;
}

// From the second segment on, the link's time and the rank's own overlap, but not wholly: the kernel's part of sending
// runs on the same core.
inline std::uint64_t estimated_nanoseconds(const schedule_cost& cost, const problem_size& size,
                                           const transport::link_costs& link, std::uint64_t senders_per_link) {
  constexpr std::uint64_t bytes_folded_per_nanosecond = 16;
  const std::uint64_t segments = std::max<std::uint64_t>(1, divide_up(size.partial_bytes, cost.segment_bytes));
  const std::uint64_t on_link =
      cost.sent_bytes * 1000 / std::max<std::uint64_t>(1, link.megabytes_per_second) * senders_per_link;
  const std::uint64_t on_core = (std::max(cost.hops, cost.messages * segments) * link.message_ns) +
                                (cost.folded_bytes / bytes_folded_per_nanosecond);
  const std::uint64_t overlap = std::min(on_link, on_core) * 3 / 4;
  return price_of_connections(cost, size, link) + (cost.hops * link.latency_ns) + on_link + on_core -
         (overlap - (overlap / segments));
}

}  // namespace rondo::detail
