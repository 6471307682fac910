// Runs all participants' schedules on symbols instead of numbers, with no buffering: a send ends only when its receive
// does.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <rondo/core/collective.hpp>
#include <rondo/schedule/schedule.hpp>
#include <stdexcept>
#include <utility>
#include <vector>

namespace test {

class schedule_checker {
 public:
  using collective = rondo::detail::collective;
  using participant_list = rondo::detail::participant_list;
  using schedule = rondo::detail::schedule;
  using block_range = rondo::detail::block_range;
  using buffer_kind = rondo::detail::buffer_kind;

  // Throws std::logic_error at the first fault. `build` gives a participant's schedule, and may be asked again.
  // In an allreduce of accumulators, `parts` is their total. The symbols then count parts, and none starts rounded.
  schedule_checker(collective kind, const participant_list& participants, int root, bool in_place,
                   std::function<schedule(int)> build, int parts = 0)
      : kind_{kind},
        is_{traits_of(kind)},
        participants_{participants},
        root_{root},
        parts_{parts},
        in_place_{in_place || kind == collective::broadcast},
        build_{std::move(build)},
        all_(static_cast<std::size_t>(participants.count())) {
    for (int participant = 0; participant < participants.count(); ++participant) set_up(participant);
    for (int participant = 0; participant < participants.count(); ++participant) start_round(participant);
    while (!ready_.empty()) {
      const int participant = ready_.back();
      ready_.pop_back();
      end_round(participant);
    }
    for (const state& s : all_) require(s.round == s.rounds, "a deadlock");
    for (int participant = 0; participant < participants.count(); ++participant) check_result(participant);
  }

 private:
  // One block of the fold of ranks [first, first + ranks). `join` makes only canonical folds, so this says it all.
  struct symbol {
    symbol() = default;
    symbol(int b, int f, int r, bool final = false)
        : block{static_cast<std::int16_t>(b)},
          first{static_cast<std::int16_t>(f)},
          ranks{static_cast<std::int16_t>(r)},
          rounded{final} {}
    bool operator==(const symbol&) const = default;

    std::int16_t block = -1, first = 0, ranks = 0;
    bool rounded = false;
  };

  // Sorted by peer. One that has met its partner has no blocks left, not even zero.
  using messages = std::vector<rondo::detail::message_step>;

  struct state {
    schedule sched;  // without its rounds if it is large
    std::array<std::vector<symbol>, 6> stores;
    messages sends, receives;
    std::size_t round = 0, rounds = 0, pending = 0;
  };

  static void require(bool holds, const char* fault) {
    if (!holds) throw std::logic_error{fault};
  }

  [[nodiscard]] bool is_partial(symbol value) const { return (value.ranks > 1 || parts_ != 0) && !value.rounded; }

  state& at(int participant) {
    require(participant >= 0 && participant < participants_.count(), "no such peer");
    return all_[static_cast<std::size_t>(participant)];
  }

  std::span<symbol> cells(int participant, block_range r, bool writing) {
    const bool users = r.in == buffer_kind::input || r.in == buffer_kind::output;
    std::vector<symbol>& all =
        at(participant).stores.at(static_cast<std::size_t>(users && in_place_ ? buffer_kind::output : r.in));
    require(r.at >= 0 && r.blocks >= 0 && std::cmp_less_equal(r.at + r.blocks, all.size()), "an overrun");
    require(!writing || r.in != buffer_kind::held, "a write to the input");
    if (users) {
      const bool input = r.in == buffer_kind::input;
      require(input ? is_.reads(participant == root_) : is_.writes(participant == root_),
              "a buffer that the participant does not have");
      require(r.at == r.first && (!is_.has_shares() || (input ? is_.all_in : is_.all_out) ||
                                  (r.first == participant && r.blocks == 1)),
              "an overrun");
      require(!writing || (!input && (kind_ != collective::broadcast || participant != root_)), "a write to the input");
    }
    return std::span{all}.subspan(static_cast<std::size_t>(r.at), static_cast<std::size_t>(r.blocks));
  }

  void set_up(int participant) {
    state& s = at(participant);
    s.sched = build_(participant);
    s.rounds = s.sched.rounds.size();
    for (std::size_t i = 0; const int blocks : {in_place_ ? 0 : s.sched.blocks, s.sched.blocks, s.sched.scratch_blocks,
                                                s.sched.encoded_blocks, s.sched.partial_blocks})
      s.stores.at(i++).resize(static_cast<std::size_t>(blocks));
    if (parts_ != 0) s.stores.back().resize(s.sched.contributions.size() * static_cast<std::size_t>(s.sched.blocks));
    const auto fill = [&](std::vector<symbol>& all, int from, int first, int ranks) {
      for (int block = 0; block < s.sched.blocks; ++block)
        all.at(static_cast<std::size_t>(from++)) = {block, first, ranks};
    };
    // Between hosts, a reduction's input is what the window has folded.
    if (parts_ == 0 && (!is_.reduces || participants_[participant].members.size() == 1))
      fill(s.stores.at(in_place_ ? 1 : 0), 0, is_.reduces ? participants_[participant].members[0] : participant, 1);
    for (const auto& [tree, place] : s.sched.contributions)
      if (place.in != buffer_kind::input)
        fill(s.stores.at(static_cast<std::size_t>(place.in)), place.at, tree.first, tree.ranks);
    forget_if_large(s);
  }

  // Thousands of whole schedules would take gigabytes.
  void forget_if_large(state& s) const {
    if (participants_.count() > 1100 &&
        s.sched.operands.size() + s.sends.size() + s.sched.rounds.front().sends.size() > 500)
      s.sched = schedule{s.sched.blocks};
  }

  void start_round(int participant) {
    state& s = at(participant);
    if (s.round == s.rounds) return;
    if (s.sched.rounds.empty()) s.sched = build_(participant);
    s.sends = s.sched.rounds[s.round].sends;
    s.receives = s.sched.rounds[s.round].receives;
    forget_if_large(s);

    std::vector<std::pair<std::span<symbol>, bool>> uses;
    for (messages* list : {&s.sends, &s.receives}) {
      sort_by_peer(*list);
      for (const auto& [peer, data] : *list) {
        require(peer != participant, "no such peer");
        require(!is_.has_shares() || data.blocks == 1 || data.in >= buffer_kind::scratch,
                "shares that lie apart in one message");
        if (data.blocks != 0) uses.emplace_back(cells(participant, data, list == &s.receives), list == &s.receives);
      }
    }
    std::ranges::sort(uses, {}, [](const auto& use) { return use.first.data(); });
    const symbol* read_to = nullptr;
    const symbol* written_to = nullptr;
    for (const auto& [range, writes] : uses) {
      require(!std::less{}(range.data(), written_to) && (!writes || !std::less{}(range.data(), read_to)), "a race");
      const symbol*& end = writes ? written_to : read_to;
      end = std::max<const symbol*>(end, range.data() + range.size(), std::less{});
    }

    s.pending = s.sends.size() + s.receives.size() + 1;
    for (auto& step : s.sends) match(participant, step.peer);
    for (auto& step : s.receives) match(step.peer, participant);
    settle(participant);
  }

  // Keeping each peer's order. Clang objects to the std::stable_sort of GCC 12's library.
  static void sort_by_peer(messages& list) {
    std::vector<std::pair<int, std::size_t>> keys(list.size());
    for (std::size_t i = 0; i < list.size(); ++i) keys[i] = {list[i].peer, i};
    std::ranges::sort(keys);
    const messages listed = list;
    for (std::size_t i = 0; i < list.size(); ++i) list[i] = listed[keys[i].second];
  }

  static block_range* first_open(messages& list, int peer) {
    for (auto& step : std::ranges::equal_range(list, peer, {}, &messages::value_type::peer))
      if (step.data.blocks >= 0) return &step.data;
    return nullptr;
  }

  void match(int from, int to) {
    block_range* const sent = first_open(at(from).sends, to);
    block_range* const received = first_open(at(to).receives, from);
    if (sent == nullptr || received == nullptr) return;
    const bool relabels = kind_ == collective::alltoall;
    require(
        sent->blocks == received->blocks && (relabels || (sent->first - received->first) % at(from).sched.blocks == 0),
        "a send that does not fit its receive");
    require(holds_partials(sent->in) == holds_partials(received->in), "a change of width");
    std::ranges::copy(cells(from, *sent, false), cells(to, *received, true).begin());
    sent->blocks = received->blocks = -1;
    settle(from);
    settle(to);
  }

  void settle(int participant) {
    if (--at(participant).pending == 0) ready_.push_back(participant);
  }

  static symbol join(symbol left, symbol right) {
    require(left.block == right.block && left.first + left.ranks == right.first &&
                std::has_single_bit(static_cast<unsigned>(left.ranks)) && right.ranks <= left.ranks,
            "a fold outside the canonical order");
    require(!left.rounded && !right.rounded, "a rounding too early");
    return {left.block, left.first, left.ranks + right.ranks};
  }

  void perform(int participant, const rondo::detail::local_step& step) {
    const std::span<const block_range> sources = at(participant).sched.sources(step);
    const std::span<symbol> result = cells(participant, step.result, true);
    operands_.clear();
    for (const block_range& source : sources) {
      require(source.blocks == step.result.blocks, "a fold of unlike regions");
      operands_.push_back(cells(participant, source, false).data());
    }
    for (std::size_t i = 0; i < result.size(); ++i) {
      level_.clear();
      for (std::size_t k = 0; k < sources.size(); ++k) {
        const symbol value = level_.emplace_back(operands_[k][i]);
        require(value.block >= 0, "a read of what was never written");
        require(is_partial(value) == holds_partials(sources[k].in), "a change of width");
      }
      for (std::size_t n = level_.size(); n > 1; n = (n + 1) / 2)
        for (std::size_t k = 0; k < n; k += 2) level_[k / 2] = k + 1 < n ? join(level_[k], level_[k + 1]) : level_[k];
      symbol value = level_[0];
      if (is_partial(value) && step.result.in != buffer_kind::partial) {
        require(value.ranks == (step.ranks != 0 ? step.ranks : participants_.ranks()), "a wrong divisor");
        value.rounded = true;
      }
      // An uneven share's length goes by its block, so that must be the one that the region names.
      require(kind_ == collective::alltoall ||
                  value.block == (step.result.first + static_cast<int>(i)) % at(participant).sched.blocks,
              "a block under another's name");
      result[i] = value;
    }
  }

  void end_round(int participant) {
    state& s = at(participant);
    if (s.sched.rounds.empty()) s.sched = build_(participant);
    for (const auto& step : s.sched.rounds[s.round].steps) perform(participant, step);
    s.sends = s.receives = messages();
    if (++s.round == s.rounds) s.sched = schedule{s.sched.blocks};
    start_round(participant);
  }

  [[nodiscard]] symbol expected(int participant, int block) const {
    const auto fold_of = [&](int ranks) { return symbol{block, 0, ranks, ranks > 1}; };
    switch (kind_) {
      case collective::broadcast:
      case collective::scatter: return {block, root_, 1};
      case collective::scan: return fold_of(participant + 1);
      case collective::exscan: return participant != 0 ? fold_of(participant) : in_place_ ? fold_of(1) : symbol{};
      case collective::allgather:
      case collective::gather: return {block, block, 1};
      case collective::alltoall: return {participant, block, 1};
      case collective::allreduce_parts: return {block, 0, parts_, true};
      default: return fold_of(participants_.ranks());
    }
  }

  void check_result(int participant) {
    if (kind_ == collective::barrier || !is_.writes(participant == root_)) return;
    for (int block = 0; const symbol value : at(participant).stores[1]) {
      if (!is_.has_shares() || is_.all_out || block == participant)
        require(value == expected(participant, block), "a wrong result");
      ++block;
    }
  }

  collective kind_;
  const rondo::detail::collective_traits& is_;
  const participant_list& participants_;
  int root_, parts_;
  bool in_place_;
  std::function<schedule(int)> build_;
  std::vector<state> all_;
  std::vector<int> ready_;
  std::vector<const symbol*> operands_;
  std::vector<symbol> level_;
};

}  // namespace test
