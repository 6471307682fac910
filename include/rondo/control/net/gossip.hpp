// What the control threads tell each other, and a rank's memory of what it has passed on.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <list>
#include <rondo/core/duration.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

// News starts with its topic, and with the communicator that it is about unless it is about the job.
// clang-format off
enum class topic : std::uint8_t {
  comm_failure, call_history, question, late, working, has_left,  // for a communicator's docket
  still_there, agreement,
  failed_rank, mesh_degraded,                                  // about the job
};
// clang-format on

struct gossip {
  std::string key, body;
  std::uint64_t timestamp = 0;  // of several with one key, the least counts
  bool sticky = false;          // links that are made later get it too
};

class gossip_cache {
 public:
  // False if news with that key and no greater precedence has been here in the last minute.
  [[gnu::cold]] bool admit(const gossip& item) {
    const mark seen{std::hash<std::string>{}(item.key), item.timestamp};
    for (const std::vector<mark>& generation : seen_) {
      const auto least = std::ranges::lower_bound(generation, mark{seen.first, 0});
      if (least != generation.end() && *least <= seen) return false;
    }
    seen_[0].insert(std::ranges::lower_bound(seen_[0], seen), seen);
    lamport_time_ = std::max(lamport_time_, item.timestamp >> (2 * rank_bits));
    if (!item.sticky) return true;
    sticky_.remove_if([&](const gossip& old) { return old.key == item.key; });
    sticky_.push_back(item);
    if (sticky_.size() > max_sticky) sticky_.pop_front();
    return true;
  }

  // For a failure. It ranks behind all that this rank has heard of, as by Lamport's clock, so an effect never goes
  // before its cause. Failures that know nothing of each other go by their ranks.
  [[nodiscard]] std::uint64_t next_timestamp(int culprit, int reporter) const {
    const std::uint64_t lamport_time = std::min(lamport_time_ + 1, ~std::uint64_t{0} >> (2 * rank_bits));
    return (((lamport_time << rank_bits) | static_cast<unsigned>(culprit)) << rank_bits) |
           static_cast<unsigned>(reporter);
  }

  [[nodiscard]] const std::list<gossip>& sticky() const { return sticky_; }

  [[gnu::cold]] void forget_old(instant now) {
    if (now < next_forgetting_) return;
    seen_[1] = std::exchange(seen_[0], {});
    next_forgetting_ = now + 1min;
  }

 private:
  using mark = std::pair<std::size_t, std::uint64_t>;  // a key's digest, and a precedence

  static constexpr int rank_bits = 20;
  static constexpr std::size_t max_sticky = 64;

  std::array<std::vector<mark>, 2> seen_;  // sorted, of this minute and the last
  std::list<gossip> sticky_;
  std::uint64_t lamport_time_ = 0;
  instant next_forgetting_;
};

}  // namespace rondo::detail
