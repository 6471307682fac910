// Finding out whom a long wait is for. The peer that a rank waits on is usually waiting too, so everyone is asked.
#pragma once

#include <algorithm>
#include <cstdint>
#include <rondo/control/comm_state.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

// "Who holds up call `number`?", and the answers so far. Ranks that ask at about the same time share one.
struct straggler_query {
  static constexpr interval time_to_answer = 150ms;
  static constexpr interval lifetime = 1s;

  // No rank has made this call, so all that are between collectives answer.
  static constexpr std::uint64_t for_a_message = ~std::uint64_t{0};

  struct answer {
    int rank;
    int awaits;  // the peer of a message that it is waiting for, or -1
    std::string doing;
  };

  std::uint64_t number = 0, serial = 0;
  instant started = clock::now();
  std::vector<answer> answers{};  // by rank
  bool working = false;           // some rank is inside a call that advances

  [[gnu::cold]] void note(answer one) {
    const auto place = std::ranges::lower_bound(answers, one.rank, {}, &answer::rank);
    if (place == answers.end() || place->rank != one.rank) answers.insert(place, std::move(one));
  }

  // Null if that rank has not answered.
  [[nodiscard, gnu::cold]] const answer* from(int rank) const {
    const auto place = std::ranges::lower_bound(answers, rank, {}, &answer::rank);
    return place != answers.end() && place->rank == rank ? &*place : nullptr;
  }

  // The idle rank at the end of the messages that this one waits for; or itself, in a deadlock.
  [[nodiscard, gnu::cold]] int end_of_chain(int rank) const {
    const answer* at = from(rank);
    for (std::size_t steps = 0; at != nullptr && steps < answers.size(); ++steps, at = from(at->awaits))
      if (at->awaits < 0) return at->rank;
    return rank;
  }

  [[nodiscard, gnu::cold]] std::vector<int> late() const {
    std::vector<int> ranks;
    for (const answer& one : answers)
      if (end_of_chain(one.rank) == one.rank) ranks.push_back(one.rank);
    return ranks;
  }

  [[nodiscard, gnu::cold]] std::string describe_answer(const comm_state& comm, int rank) const {
    const answer* const one = from(rank);
    if (one == nullptr) return "";
    return text("\n  ", comm.name(rank),
                one->awaits < 0 ? " " : text(" waits in a message for rank ", one->awaits, ", and "), one->doing);
  }

  [[nodiscard, gnu::cold]] std::string report(const comm_state& comm, interval waited) const {
    const std::vector<call_record> mine = comm.calls.recent(number, 1);
    const std::string wait = text("\n  ", comm.name(comm.rank), " has waited ", to_string(waited), " in ",
                                  mine.empty() ? "it" : mine[0].description);
    const std::vector<int> late_ranks = late();
    if (late_ranks.empty()) return text("all ranks are in call ", number, " or past it, but no data moves", wait);
    return text(rank_list(late_ranks), late_ranks.size() == 1 ? " holds" : " hold", " up call ", number, wait,
                describe_answer(comm, late_ranks[0]), advice_on_gpus(comm, late_ranks[0]));
  }

  // For a rank that waits for a message from one that is inside a call.
  [[nodiscard, gnu::cold]] const char* advice_on_gpus(const comm_state& comm, int waiter) const {
    const answer* const one = from(waiter);
    if (comm.gpus() == 0 || one == nullptr || one->awaits < 0 || from(one->awaits) != nullptr) return "";
    return "\nWhile a call waits on a GPU, its rank can block in a free, an allocation, a kernel's first launch, or a "
           "message behind it on the default stream. Exchange the message first.";
  }
};

// What a rank that is between calls says of itself.
[[gnu::cold]] inline std::string last_seen(const comm_state& own) {
  const std::vector<call_record> last = own.calls.recent(own.calls.finished(), flight_recorder::shown);
  if (last.empty()) return "has not made it, or any call";
  std::string description =
      text("has not made it; it last finished call ", last.back().sequence.number, ", ", last.back().description);
  for (auto c = last.rbegin() + 1; c != last.rend(); ++c)
    description += text("\n    after call ", c->sequence.number, ", ", c->description);
  return description;
}

}  // namespace rondo::detail
