// Limits how often a rank passes on the votes of one round of agreement. Votes that come one by one would each be
// flooded, which is n floods. So after its first few messages, a rank collects votes for a part of the round's age.
#pragma once

#include <algorithm>
#include <rondo/core/duration.hpp>

namespace rondo::detail {

class vote_pacer {
 public:
  explicit vote_pacer(instant opened) : opened_{opened} {}

  // The earliest time for the next message that has only new votes.
  [[nodiscard]] instant due() const { return due_; }

  void note_sent(instant now) {
    ++sent_;
    if (sent_ >= undelayed_messages) due_ = now + std::min<interval>((now - opened_) / 4, 50ms);
  }

 private:
  static constexpr int undelayed_messages = 8;

  instant opened_, due_;
  int sent_ = 0;
};

}  // namespace rondo::detail
