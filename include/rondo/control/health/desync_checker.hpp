// Finds ranks that have made different calls, or have left early, even when no data passes between them.
//
// A rank floods its call history when it has waited long, has seen a wrong signature, or leaves. Equal histories are
// flooded only once, however many ranks send them. Every rank compares each history with its own flight recorder.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <optional>
#include <rondo/control/comm_state.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

struct call_history {
  // A history must reach back to the slowest rank's call. A root gets at most 64 calls ahead of the others. Refused
  // calls wait for nobody, so a rank announces its history each time that it has refused this many.
  static constexpr std::uint64_t refusals_between = 32;
  static constexpr std::uint64_t depth = 64 + refusals_between;

  int rank = 0;
  bool leaving = false;            // the rank will make no more calls
  std::vector<call_record> calls;  // consecutive, oldest first
  instant received = clock::now();

  [[nodiscard]] call_sequence last() const { return calls.empty() ? call_sequence{} : calls.back().sequence; }
  [[nodiscard]] std::string key() const { return wire::pack(leaving, last().number, last().packed()); }

  [[nodiscard]] std::string pack() const {
    std::string out = wire::pack(rank, leaving, calls.size());
    for (const call_record& c : calls)
      out += wire::pack(c.sequence.number, c.sequence.signature, c.sequence.types.value, c.description, c.returned);
    return out;
  }

  static call_history read(wire::reader& in, int size) {
    call_history history{
        .rank = in.index(size), .leaving = in.number(1) != 0, .calls = std::vector<call_record>(in.number(depth))};
    for (call_record& c : history.calls)
      c = {.sequence = {in.number(), in.number(), {static_cast<std::uint32_t>(in.number(1 << fingerprint::bits))}},
           .description = in.bytes(),
           .returned = in.number(1) != 0};
    return history;
  }
};

class desync_checker {
 public:
  explicit desync_checker(const comm_state& comm) : comm_{comm}, calls_{comm.calls} {}

  [[nodiscard]] call_history own(bool leaving) const {
    return {.rank = comm_.rank, .leaving = leaving, .calls = calls_.recent(calls_.made(), call_history::depth)};
  }

  void add(call_history history) {
    constexpr std::size_t max_open = 256;
    if (history.leaving || open_.size() < max_open) open_.push_back(std::move(history));
  }

  // Compares the histories again. One is kept until this rank has made as many calls, and a leaver's is kept for good.
  [[gnu::cold]] std::optional<comm_failure> poll() {
    const std::uint64_t made = calls_.made();
    const call_history* first_to_leave = nullptr;
    for (const call_history& c : open_) {
      if (const std::optional<disagreement> found = compare(c, made)) return found->failure;
      if (c.leaving && (first_to_leave == nullptr || c.last().number < first_to_leave->last().number))
        first_to_leave = &c;
    }
    // The delay lets the leaver exit first, so that a launcher reports its status, and not that of a rank which failed
    // because of it.
    if (first_to_leave != nullptr && made > first_to_leave->last().number &&
        clock::now() - first_to_leave->received > 150ms)
      return left_early(*first_to_leave);
    std::erase_if(open_, [&](const call_history& c) { return !c.leaving && c.last().number <= made; });
    return std::nullopt;
  }

  // Finds a call that this rank and another made differently, and that returned on both, so that neither got an error.
  [[nodiscard]] std::optional<error> find_silent_mismatch() const {
    for (const call_history& c : open_)
      if (const std::optional<disagreement> found = compare(c, calls_.made()); found && found->both_returned)
        return found->failure.cause;
    return std::nullopt;
  }

 private:
  struct disagreement {
    comm_failure failure;
    bool both_returned;
  };

  [[nodiscard, gnu::cold]] std::optional<disagreement> compare(const call_history& other, std::uint64_t made) const {
    for (const call_record& mine : calls_.recent(std::min(made, other.last().number), call_history::depth))
      for (const call_record& theirs : other.calls) {
        if (theirs.sequence.number != mine.sequence.number || theirs.sequence.matches(mine.sequence)) continue;
        const int me = comm_.rank;
        const std::string my_line = text("\n  ", comm_.name(me), "  ", mine.description);
        const std::string their_line = text("\n  ", comm_.name(other.rank), "  ", theirs.description);
        std::string advice = theirs.sequence.signature == mine.sequence.signature
                                 ? "\nTheir operators give other results, or their elements have other members."
                                 : "\nEvery rank must make the same collective calls in the same order.";
        if (mine.description.starts_with("broadcast") && theirs.description.starts_with("broadcast"))
          advice += " If only the root knows the length, all can pass rondo::resize_to_fit(data) in C++.";
        const error cause{errc::mismatch,
                          text("ranks disagree on call ", mine.sequence.number,
                               me < other.rank ? my_line + their_line : their_line + my_line, advice),
                          {std::min(me, other.rank), std::max(me, other.rank)}};
        return disagreement{{cause, mine.sequence.number - 1}, mine.returned && theirs.returned};
      }
    return std::nullopt;
  }

  [[nodiscard, gnu::cold]] comm_failure left_early(const call_history& leaver) const {
    const std::uint64_t last = leaver.last().number;
    const std::vector<call_record> next = calls_.recent(last + 1, 1);
    return {
        {errc::peer_lost,
         text(comm_.name(leaver.rank), " left ",
              last == 0 ? "before its first call" : text("after call ", last, ", ", leaver.calls.back().description),
              "\n  ", comm_.name(comm_.rank), " went on to call ", last + 1,
              next.empty() ? "" : ", " + next[0].description,
              "\nDid it run out of work early, or throw an exception? See its own output."),
         {leaver.rank}},
        last};
  }

  const comm_state& comm_;
  const flight_recorder& calls_;
  std::list<call_history> open_;
};

}  // namespace rondo::detail
