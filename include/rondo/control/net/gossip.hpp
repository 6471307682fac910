// The messages that control threads flood through the mesh, and the cache that lets each rank forward one only once.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <list>
#include <rondo/core/duration.hpp>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace rondo::detail {

// A message's body starts with its topic. Unless the topic is about the job, a communicator's id follows.
enum class topic : std::uint8_t {
  comm_failure,  // the communicator has failed
  call_history,  // a rank's last calls
  question,      // a straggler query: who holds up this call?
  late,          // an answer: this rank does
  working,       // an answer: a rank's call is still advancing
  has_left,      // the reply of a rank that does not have the communicator
  still_there,   // to one rank: do you have the communicator?
  agreement,     // a rank's state in a round of agreement
  informed,      // to neighbours: the members that have heard of the communicator's failure
  given_up,      // a member has received the failure, and will finish no later call

  // About the job.
  failed_rank,
  suspicion,      // a rank's link to another has failed
  refutation,     // the suspected rank is alive
  refusal,        // a rank's link to another has been closed, and a new connection refused
  status,         // to neighbours: a query of rondo-status, or the ranks' reports
  mesh_degraded,  // some rank has left, so the mesh may no longer connect the rest
};

struct gossip {
  std::string key, body;
  std::uint64_t timestamp = 0;  // a message is forwarded again only if this is less than before
  bool sticky = false;          // it is also sent on links that open later
  std::vector<int> scope{};     // the ranks that forward it, in ascending order; empty for all

  [[nodiscard]] bool is_forwarded_by(int rank) const {
    return scope.empty() || std::ranges::binary_search(scope, rank);
  }
};

class gossip_cache {
 public:
  // Every rank may have a few messages under way at once.
  explicit gossip_cache(int job_size) : max_generation_{2048 + (8 * static_cast<std::size_t>(job_size))} {}

  // A message is a duplicate if one with that key, and with no greater timestamp, has come lately. If that one had a
  // scope and this one has none, it must be forwarded all the same.
  enum class novelty : std::uint8_t { duplicate, wider, fresh };

  [[gnu::cold]] novelty admit(const gossip& item) {
    const std::size_t hash = std::hash<std::string>{}(item.key);
    seen_entry& seen =
        seen_[0].try_emplace(hash, seen_[1].contains(hash) ? seen_[1][hash] : seen_entry{}).first->second;
    const bool is_fresh = item.timestamp < seen.timestamp;
    if (!is_fresh && (item.timestamp > seen.timestamp || seen.job_wide || !item.scope.empty()))
      return novelty::duplicate;
    seen = {item.timestamp, item.scope.empty()};
    lamport_time_ = std::max(lamport_time_, item.timestamp >> (2 * rank_bits));
    return is_fresh ? novelty::fresh : novelty::wider;
  }

  void keep(const gossip& item) {
    sticky_.remove_if([&](const gossip& old) { return old.key == item.key; });
    sticky_.push_back(item);
    if (sticky_.size() > max_sticky) sticky_.pop_front();
  }

  // The Lamport timestamp for a new failure. It is greater than all that this rank has seen, so a cause sorts before
  // its effects. The two ranks in its low bits order failures that are independent.
  [[nodiscard]] std::uint64_t next_timestamp(int culprit, int reporter) const {
    const std::uint64_t lamport_time = std::min(lamport_time_ + 1, ~std::uint64_t{0} >> (2 * rank_bits));
    return (((lamport_time << rank_bits) | static_cast<unsigned>(culprit)) << rank_bits) |
           static_cast<unsigned>(reporter);
  }

  [[nodiscard]] const std::list<gossip>& sticky() const { return sticky_; }

  void forget_old(instant now) {
    if (now < next_forgetting_ && seen_[0].size() < max_generation_) return;
    seen_[1] = std::exchange(seen_[0], {});
    next_forgetting_ = now + 1min;
  }

 private:
  struct seen_entry {
    std::uint64_t timestamp = ~std::uint64_t{0};
    bool job_wide = true;
  };

  static constexpr int rank_bits = 20;
  static constexpr std::size_t max_sticky = 64;

  // By the hash of the key: this generation and the last. One lasts a minute, unless it fills up before.
  std::array<std::unordered_map<std::size_t, seen_entry>, 2> seen_;
  std::size_t max_generation_;
  std::list<gossip> sticky_;
  std::uint64_t lamport_time_ = 0;
  instant next_forgetting_;
};

}  // namespace rondo::detail
