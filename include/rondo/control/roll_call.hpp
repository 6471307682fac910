// Finding out whom a long wait is for. The peer that a rank waits on is usually waiting too, so everyone is asked.
#pragma once

#include <algorithm>
#include <cstdint>
#include <rondo/control/group.hpp>
#include <string>
#include <vector>

namespace rondo::detail {

// "Who holds up call `number`?", and the answers so far. Ranks that ask at about the same time share one.
struct roll_call {
  static constexpr interval time_to_answer = 150ms;
  static constexpr interval lifetime = 1s;

  std::uint64_t number = 0, serial = 0;
  instant started = clock::now();
  std::vector<int> late{};  // ascending
  std::string excuse{};     // what the first of them is doing
  bool working = false;     // some rank is inside a call that advances

  [[gnu::cold]] void note_late(int rank, std::string_view doing) {
    const auto place = std::ranges::lower_bound(late, rank);
    if (place != late.end() && *place == rank) return;
    if (place == late.begin()) excuse = doing;
    late.insert(place, rank);
  }

  [[nodiscard, gnu::cold]] std::string report(const group& ranks, interval waited) const {
    const std::vector<call_record> mine = ranks.calls.recent(number, 1);
    const std::string wait = text("\n  ", ranks.name(ranks.rank), " has waited ", spell(waited), " in ",
                                  mine.empty() ? "it" : mine[0].words);
    if (late.empty()) return text("all ranks are in call ", number, " or past it, but no data moves", wait);
    return text(rank_list(late), late.size() == 1 ? " holds" : " hold", " up call ", number, wait, "\n  ",
                ranks.name(late[0]), " ", excuse);
  }
};

// What a rank that is between calls says of itself.
[[gnu::cold]] inline std::string last_seen(const journal& own) {
  const std::vector<call_record> last = own.recent(own.finished(), 1);
  if (last.empty()) return "has not made it, or any call";
  return text("has not made it; it last finished call ", last[0].place.number, ", ", last[0].words);
}

}  // namespace rondo::detail
