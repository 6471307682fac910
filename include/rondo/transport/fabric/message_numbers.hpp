// Numbers the messages of collectives between two ranks. A CTS may cross any other packet, so it has to name the
// message that it is for. Sender and receiver each count within a queue, which is one communicator and tag.
#pragma once

#include <cstdint>
#include <map>
#include <rondo/api/transport_policy.hpp>
#include <utility>

namespace rondo::detail {

inline bool is_collective(const transport::envelope& label) { return (label.tag & p2p_tag_bit) == 0; }

class message_numbers {
 public:
  std::uint32_t take_next(const transport::envelope& label) {
    const queue wanted{label.communicator, label.tag};
    if (latest_ == nullptr || latest_->first != wanted) switch_to(wanted);
    return latest_->second++;
  }

  // Whether `take_next` has returned that number. The counts wrap round.
  [[nodiscard]] bool is_taken(const transport::envelope& label, std::uint32_t number) const {
    const auto found = counts_.find({label.communicator, label.tag});
    return found != counts_.end() && static_cast<std::int32_t>(number - found->second) < 0;
  }

  void forget(std::uint64_t communicator) {
    counts_.erase(counts_.lower_bound({communicator, 0}), counts_.upper_bound({communicator, ~0U}));
    latest_ = nullptr;
  }

 private:
  using queue = std::pair<std::uint64_t, std::uint32_t>;

  [[gnu::noinline]] void switch_to(queue wanted) { latest_ = &*counts_.try_emplace(wanted).first; }

  std::map<queue, std::uint32_t> counts_;
  std::pair<const queue, std::uint32_t>* latest_ = nullptr;
};

}  // namespace rondo::detail
