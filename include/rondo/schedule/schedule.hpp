// An algorithm as data: what one participant sends, receives, folds and copies, round by round.
//
// A schedule sees a buffer as blocks and knows no pointer, count or element type. In a collective of shares, block p
// is participant p's share. Those may be uneven and lie apart, so there a message of several blocks must come from
// scratch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <rondo/schedule/participants.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

// Input and output may be one buffer. The other two are temporary: `scratch` holds inputs and final results, and
// `partial` holds results that will be folded further, whose elements may be wider. `held` is an accumulator's
// subtrees, one vector of partial results after another. `encoded` is temporary too, and holds a codec's blocks.
enum class buffer_kind : std::uint8_t { input, output, scratch, encoded, partial, held };

constexpr bool holds_partials(buffer_kind kind) { return kind >= buffer_kind::partial; }

// Blocks [first, first + blocks) of the vector, which lie in the buffer `in` from its block `at` onward.
struct block_range {
  buffer_kind in = buffer_kind::input;
  int first = 0, blocks = 0;
  int at = first;

  // `length` of these blocks, from block `from` of the vector.
  [[nodiscard]] block_range part(int from, int length) const { return {in, from, length, at + from - first}; }
};

struct message_step {
  int peer;
  block_range data;
};

// A fold of some of the schedule's operands, in the canonical order. With one source of the result's width, it is
// a copy.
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

// A subtree of the canonical order, and where its fold lies.
struct placed_subtree {
  subtree tree;
  block_range place;
};

// All that a schedule depends on. `me` and `root` are numbers of participants, not of ranks.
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
  int scratch_blocks = 0, partial_blocks = 0, encoded_blocks = 0;
  std::vector<schedule_round> rounds;
  std::vector<block_range> operands;

  // What the participant puts into a reduction. Where it is a host, the stage before the schedule fills these in.
  std::vector<placed_subtree> contributions;

  explicit schedule(int block_count = 1) : blocks{block_count} {}

  [[nodiscard]] block_range whole(buffer_kind in) const { return {in, 0, blocks}; }

  [[nodiscard]] std::span<const block_range> sources(const local_step& step) const {
    return {operands.data() + step.first_operand, static_cast<std::size_t>(step.operands)};
  }

  // Reserves temporary space for the same blocks as `same_as`.
  block_range new_scratch(bool partial, block_range same_as) {
    int& used = partial ? partial_blocks : scratch_blocks;
    return {partial ? buffer_kind::partial : buffer_kind::scratch, same_as.first, same_as.blocks,
            std::exchange(used, used + same_as.blocks)};
  }

  block_range new_encoded(int block) { return {buffer_kind::encoded, block, 1, encoded_blocks++}; }

  // A single rank contributes its input where it lies. A host contributes one buffer of scratch for each subtree.
  [[gnu::noinline]] void place_contributions(const schedule_args& args) {
    const bool alone = args.participants[args.me].members.size() == 1;
    for (const subtree tree : args.participants[args.me].subtrees)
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

  // Folds two ranges, into the output if the result is final and otherwise into new scratch.
  block_range combine(block_range lower, block_range higher, bool is_final) {
    return fold({lower, higher},
                is_final ? block_range{buffer_kind::output, lower.first, lower.blocks} : new_scratch(true, lower));
  }

  block_range copy(block_range from, block_range to) { return fold({from}, to); }

  // A range of scratch may run past the last block and go on from block 0. Calls `visit` with its one or two parts.
  void unwrap(block_range wrapping, auto visit) const {
    const int straight = std::min(wrapping.blocks, blocks - wrapping.first);
    visit(wrapping.part(wrapping.first, straight));
    if (straight < wrapping.blocks)
      visit(block_range{wrapping.in, 0, wrapping.blocks - straight, wrapping.at + straight});
  }

  void copy_from_input(block_range wrapping) {
    unwrap(wrapping, [&](block_range part) { copy({buffer_kind::input, part.first, part.blocks}, part); });
  }
  void copy_to_output(block_range wrapping) {
    unwrap(wrapping, [&](block_range part) { copy(part, {buffer_kind::output, part.first, part.blocks}); });
  }
};

}  // namespace rondo::detail
