// An algorithm as data: what one party sends, receives, folds and copies, round by round.
//
// A schedule sees a buffer as blocks and knows no pointer, count or element type. In a collective of shares, block p
// is party p's share. Those may be uneven and lie apart, so there a message of several blocks must come from scratch.
#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <rondo/schedule/parties.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

// Input and output may be one buffer. `staged` holds inputs and final results, `partial` results that are not final.
enum class store : std::uint8_t { input, output, staged, partial };

// Blocks [first, first + blocks) of the vector, kept in a store from its block `at`.
struct region {
  store in = store::input;
  int first = 0, blocks = 0;
  int at = first;

  [[nodiscard]] region part(int from, int length) const { return {in, from, length, at + from - first}; }
};

struct message_step {
  int peer;
  region data;
};

// A fold of some of the schedule's operands, in the canonical order. With one source of the result's width, a copy.
struct local_step {
  int first_operand, operands;
  region result;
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
  region place;
};

// What a schedule is a function of.
struct role {
  const parties& who;
  int me = 0, root = 0;
  bool in_place = false;

  [[nodiscard]] int size() const { return who.count(); }
  [[nodiscard]] int ahead(int distance) const { return (me + distance) % size(); }
  [[nodiscard]] int behind(int distance) const { return (me - distance + size()) % size(); }
};

struct schedule {
  int blocks = 1;
  int staged_blocks = 0, partial_blocks = 0;
  std::vector<schedule_round> rounds;
  std::vector<region> operands;
  std::vector<placed_subtree> seeds;  // what the party brings to a reduction; a host's window puts them there

  explicit schedule(int block_count = 1) : blocks{block_count} {}

  [[nodiscard]] region whole(store in) const { return {in, 0, blocks}; }

  [[nodiscard]] std::span<const region> sources(const local_step& step) const {
    return {operands.data() + step.first_operand, static_cast<std::size_t>(step.operands)};
  }

  // Fresh room for the same blocks as `like`.
  region scratch(bool partial, region like) {
    int& used = partial ? partial_blocks : staged_blocks;
    return {partial ? store::partial : store::staged, like.first, like.blocks, std::exchange(used, used + like.blocks)};
  }

  [[gnu::noinline]] void seed(const role& r) {
    const bool alone = r.who[r.me].members.size() == 1;
    for (const subtree tree : r.who[r.me].subtrees)
      seeds.push_back({tree, alone ? whole(store::input) : scratch(tree.ranks > 1, whole(store::input))});
  }

  [[gnu::noinline]] void next_round() { rounds.emplace_back(); }
  [[gnu::noinline]] void send(int peer, region data) { rounds.back().sends.push_back({peer, data}); }

  [[gnu::noinline]] region receive(int peer, region data) {
    rounds.back().receives.push_back({peer, data});
    return data;
  }

  [[gnu::noinline]] region fold(std::span<const region> from, region result, int ranks = 0) {
    rounds.back().steps.push_back({static_cast<int>(operands.size()), static_cast<int>(from.size()), result, ranks});
    for (const region& source : from) operands.push_back(source);
    return result;
  }

  region fold(std::initializer_list<region> from, region result, int ranks = 0) {
    return fold(std::span{from}, result, ranks);
  }

  // Into the output if it is final, and otherwise into fresh scratch.
  region combine(region lower, region higher, bool final) {
    return fold({lower, higher}, final ? region{store::output, lower.first, lower.blocks} : scratch(true, lower));
  }

  region copy(region from, region to) { return fold({from}, to); }

  // Calls `act` with the one or two parts of scratch whose blocks run past the last and go on from block 0.
  void unwrap(region ring, auto act) const {
    const int straight = std::min(ring.blocks, blocks - ring.first);
    act(ring.part(ring.first, straight));
    if (straight < ring.blocks) act(region{ring.in, 0, ring.blocks - straight, ring.at + straight});
  }

  void copy_from_input(region ring) {
    unwrap(ring, [&](region run) { copy({store::input, run.first, run.blocks}, run); });
  }
  void copy_to_output(region ring) {
    unwrap(ring, [&](region run) { copy(run, {store::output, run.first, run.blocks}); });
  }
};

}  // namespace rondo::detail
