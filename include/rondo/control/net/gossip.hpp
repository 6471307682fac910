// The messages that control threads flood through the mesh, and the cache that lets each rank forward one only once.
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
  // A message is a duplicate if one with that key, and with no greater timestamp, has come lately. If that one had a
  // scope and this one has none, it must be forwarded all the same.
  enum class novelty : std::uint8_t { duplicate, wider, fresh };

  [[gnu::cold]] novelty admit(const gossip& item) {
    const std::size_t hash = std::hash<std::string>{}(item.key) >> 1;
    seen_entry seen{hash, 1, ~std::uint64_t{0}};
    for (generation& each : seen_)
      if (const auto found = place_of(each, hash); found != shard_of(each, hash).end() && found->hash == hash)
        seen = *found;
    const bool is_fresh = item.timestamp < seen.timestamp;
    if (!is_fresh && (item.timestamp > seen.timestamp || seen.job_wide != 0 || !item.scope.empty()))
      return novelty::duplicate;
    remember({hash, item.scope.empty() ? 1U : 0U, item.timestamp});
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
    if (now < next_forgetting_) return;
    seen_[0] = std::exchange(seen_[1], {});
    next_forgetting_ = now + 1min;
  }

 private:
  struct seen_entry {
    seen_entry(std::size_t key_hash, unsigned is_job_wide, std::uint64_t least)
        : hash{key_hash & (~std::uint64_t{0} >> 1)}, job_wide{is_job_wide & 1}, timestamp{least} {}

    std::uint64_t hash : 63, job_wide : 1;
    std::uint64_t timestamp;
  };

  // Sorted shards, which take a third of a hash table's memory and are short enough to insert into.
  using shard = std::vector<seen_entry>;
  using generation = std::array<shard, 64>;

  static shard& shard_of(generation& all, std::size_t hash) { return all[hash % all.size()]; }
  static shard::iterator place_of(generation& all, std::size_t hash) {
    return std::ranges::partition_point(shard_of(all, hash), [&](const seen_entry& each) { return each.hash < hash; });
  }

  void remember(seen_entry added) {
    shard& entries = shard_of(seen_[1], added.hash);
    if (entries.size() == entries.capacity()) entries.reserve(entries.size() + (entries.size() / 4) + 2);
    const auto place = place_of(seen_[1], added.hash);
    if (place != entries.end() && place->hash == added.hash) {
      *place = added;
    } else {
      entries.insert(place, added);
    }
  }

  static constexpr int rank_bits = 20;
  static constexpr std::size_t max_sticky = 64;

  // The last minute's and this one's. Forgetting sooner, as by a limit on their size, would let a burst circle for
  // ever.
  std::array<generation, 2> seen_;
  std::list<gossip> sticky_;
  std::uint64_t lamport_time_ = 0;
  instant next_forgetting_;
};

}  // namespace rondo::detail
