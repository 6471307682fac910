// Finds the ranks that hold up a long wait. The peer that a rank waits for is usually waiting too, so all are asked.
#pragma once

#include <algorithm>
#include <cstdint>
#include <rondo/control/comm_state.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

// The question "who holds up call `number`?", and the answers so far. Ranks that ask at about the same time share one.
struct straggler_query {
  static constexpr interval time_to_answer = 150ms;
  static constexpr interval lifetime = 1s;

  // The number for a stalled send or receive. No rank has reached it, so all that are between collectives answer.
  static constexpr std::uint64_t for_a_message = ~std::uint64_t{0};

  struct answer {
    int rank;
    int awaits;  // the peer of a send or receive that the rank is blocked in, or -1
    std::string doing;
  };

  std::uint64_t number = 0, serial = 0;
  instant started = clock::now();
  std::vector<answer> answers{};  // sorted by rank
  bool working = false;           // some rank is inside a call that is making progress

  void note(answer one) {
    const auto place = std::ranges::lower_bound(answers, one.rank, {}, &answer::rank);
    if (place == answers.end() || place->rank != one.rank) answers.insert(place, std::move(one));
  }

  // Null if that rank has not answered.
  [[nodiscard]] const answer* from(int rank) const {
    const auto place = std::ranges::lower_bound(answers, rank, {}, &answer::rank);
    return place != answers.end() && place->rank == rank ? &*place : nullptr;
  }

  // Follows the chain of sends and receives that `rank` is blocked in, to a rank that is waiting for nobody. In a
  // deadlock, or if the chain leads to a rank that has not answered, it returns `rank` itself.
  [[nodiscard]] int end_of_chain(int rank) const {
    const answer* at = from(rank);
    for (std::size_t steps = 0; at != nullptr && steps < answers.size(); ++steps, at = from(at->awaits))
      if (at->awaits < 0) return at->rank;
    return rank;
  }

  // The ranks to blame: those that have answered, but for those that are only waiting for another's message.
  [[nodiscard]] std::vector<int> late() const {
    std::vector<int> ranks;
    for (const answer& one : answers)
      if (end_of_chain(one.rank) == one.rank) ranks.push_back(one.rank);
    return ranks;
  }

  // A line about what that rank is doing, or nothing if it has not answered.
  [[nodiscard]] std::string describe_answer(const comm_state& comm, int rank) const {
    const answer* const one = from(rank);
    if (one == nullptr) return "";
    return text("\n  ", comm.name(rank),
                one->awaits < 0 ? " " : text(" waits in a message for rank ", comm.labels.of(one->awaits), ", and "),
                one->doing);
  }

  // The text of a stalled collective's warning or timeout.
  [[nodiscard]] std::string report(const comm_state& comm, interval waited) const {
    const std::vector<call_record> mine = comm.calls.recent(number, 1);
    const std::string wait = text("\n  ", comm.name(comm.rank), " has waited ", to_string(waited), " in ",
                                  mine.empty() ? "it" : mine[0].description);
    const std::vector<int> late_ranks = late();
    if (late_ranks.empty()) return text("all ranks are in call ", number, " or past it, but no data moves", wait);
    return text(comm.list(late_ranks), late_ranks.size() == 1 ? " holds" : " hold", " up call ", number, wait,
                describe_answer(comm, late_ranks[0]), advice_on_gpus(comm, late_ranks[0]));
  }

  // Advice for when `waiter` is blocked in a message whose peer is inside a collective, which on GPUs has usual causes.
  [[nodiscard]] const char* advice_on_gpus(const comm_state& comm, int waiter) const {
    const answer* const one = from(waiter);
    if ((comm.gpus() == 0 && !comm.uses_gpu) || one == nullptr || one->awaits < 0 || from(one->awaits) != nullptr)
      return "";
    return "\nWhile a call waits on a GPU, its rank can block in a free, an allocation, a kernel's first launch, or a "
           "message behind it on the default stream. Exchange the message first.";
  }
};

// The answer of a rank that is between calls.
inline std::string last_seen(const comm_state& own) {
  const std::vector<call_record> last = own.calls.recent(own.calls.finished(), flight_recorder::shown);
  if (last.empty()) return "has not made it, or any call";
  std::string description =
      text("has not made it; it last finished call ", last.back().sequence.number, ", ", last.back().description);
  for (auto c = last.rbegin() + 1; c != last.rend(); ++c)
    description += text("\n    after call ", c->sequence.number, ", ", c->description);
  return description;
}

}  // namespace rondo::detail
