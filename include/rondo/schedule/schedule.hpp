// An algorithm as data: what one party sends, receives, folds and copies, round by round.
//
// A schedule sees a buffer as blocks and knows no pointer, count or element type. In a collective of shares, block p
// is party p's share. Those may be uneven and lie apart, so there a message of several blocks must come from scratch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <rondo/schedule/participants.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

// Input and output may be one buffer. `staged` holds inputs and final results, `partial` results that are not final.
enum class buffer_kind : std::uint8_t { input, output, scratch, partial };

// Blocks [first, first + blocks) of the vector, kept in a store from its block `at`.
struct block_range {
  buffer_kind in = buffer_kind::input;
  int first = 0, blocks = 0;
  int at = first;

  [[nodiscard]] block_range part(int from, int length) const { return {in, from, length, at + from - first}; }
};

struct message_step {
  int peer;
  block_range data;
};

// A fold of some of the schedule's operands, in the canonical order. With one source of the result's width, a copy.
struct local_step {
  int first_operand, operands;
  block_range result;
  int ranks;  // the divisor of avg, if it is not the number of all ranks
};

// Sends and receives run together, in the order listed for each peer. When all have ended, the local steps run in
// order.
struct schedule_round {
  std::vector<message_step> sends, receives;
  std::vector<local_step> steps;
};

struct placed_subtree {
  subtree tree;
  block_range place;
};

// What a schedule is a function of.
struct schedule_args {
  const participant_list& participants;
  int me = 0, root = 0;
  bool in_place = false;

  [[nodiscard]] int size() const { return participants.count(); }
  [[nodiscard]] int ahead(int distance) const { return (me + distance) % size(); }
  [[nodiscard]] int behind(int distance) const { return (me - distance + size()) % size(); }
};

struct schedule {
  int blocks = 1;
  int scratch_blocks = 0, partial_blocks = 0;
  std::vector<schedule_round> rounds;
  std::vector<block_range> operands;
  std::vector<placed_subtree> contributions;  // what the party brings to a reduction; a host's window puts them there

  explicit schedule(int block_count = 1) : blocks{block_count} {}

  [[nodiscard]] block_range whole(buffer_kind in) const { return {in, 0, blocks}; }

  [[nodiscard]] std::span<const block_range> sources(const local_step& step) const {
    return {operands.data() + step.first_operand, static_cast<std::size_t>(step.operands)};
  }

  // Fresh room for the same blocks as `like`.
  block_range new_scratch(bool partial, block_range like) {
    int& used = partial ? partial_blocks : scratch_blocks;
    return {partial ? buffer_kind::partial : buffer_kind::scratch, like.first, like.blocks,
            std::exchange(used, used + like.blocks)};
  }

  [[gnu::noinline]] void place_contributions(const schedule_args& r) {
    const bool alone = r.participants[r.me].members.size() == 1;
    for (const subtree tree : r.participants[r.me].subtrees)
      contributions.push_back(
          {tree, alone ? whole(buffer_kind::input) : new_scratch(tree.ranks > 1, whole(buffer_kind::input))});
  }

  [[gnu::noinline]] void next_round() { rounds.emplace_back(); }
  [[gnu::noinline]] void send(int peer, block_range data) { rounds.back().sends.push_back({peer, data}); }

  [[gnu::noinline]] block_range receive(int peer, block_range data) {
    rounds.back().receives.push_back({peer, data});
    return data;
  }

  [[gnu::noinline]] block_range fold(std::span<const block_range> from, block_range result, int ranks = 0) {
    rounds.back().steps.push_back({static_cast<int>(operands.size()), static_cast<int>(from.size()), result, ranks});
    for (const block_range& source : from) operands.push_back(source);
    return result;
  }

  block_range fold(std::initializer_list<block_range> from, block_range result, int ranks = 0) {
    return fold(std::span{from}, result, ranks);
  }

  // Into the output if it is final, and otherwise into fresh scratch.
  block_range combine(block_range lower, block_range higher, bool final) {
    return fold({lower, higher},
                final ? block_range{buffer_kind::output, lower.first, lower.blocks} : new_scratch(true, lower));
  }

  block_range copy(block_range from, block_range to) { return fold({from}, to); }

  // Calls `act` with the one or two parts of scratch whose blocks run past the last and go on from block 0.
  void unwrap(block_range ring, auto act) const {
    const int straight = std::min(ring.blocks, blocks - ring.first);
    act(ring.part(ring.first, straight));
    if (straight < ring.blocks) act(block_range{ring.in, 0, ring.blocks - straight, ring.at + straight});
  }

  void copy_from_input(block_range ring) {
    unwrap(ring, [&](block_range run) { copy({buffer_kind::input, run.first, run.blocks}, run); });
  }
  void copy_to_output(block_range ring) {
    unwrap(ring, [&](block_range run) { copy(run, {buffer_kind::output, run.first, run.blocks}); });
  }
};

}  // namespace rondo::detail
