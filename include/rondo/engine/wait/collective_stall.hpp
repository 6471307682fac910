// What a collective does when its wait makes no progress for long.
//
//   500 ms    announce this rank's recent calls, in case the others are in a different one, and look for departed ranks
//   60 s      ask all ranks who is late, and warn
//   timeout   ask again, and fail the communicator
//
// Under a short timeout the first two come at half of it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <rondo/config/wait_deadline.hpp>
#include <rondo/engine/wait/wait_context.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class collective_stall {
 public:
  explicit collective_stall(const wait_context& waiter)
      : waiter_{waiter}, deadline_{waiter.config, waiter.options.timeout} {}

  // Call it before each sleep. Throws if it fails the communicator.
  [[gnu::cold]] void check(interval waited) {
    if (waited < std::min<interval>(500ms, waiter_.options.timeout / 2)) return;
    if (!std::exchange(announced_, true)) waiter_.control->announce_calls(waiter_.comm);
    std::optional<error> failure = find_missing();
    if (!failure) failure = deadline_.check(waited, [this](interval length) { return diagnose(length); });
    if (failure) waiter_.fail({*failure, call_number() - 1});
  }

 private:
  [[nodiscard]] std::uint64_t call_number() const { return waiter_.comm.calls.current().number; }

  [[nodiscard]] std::optional<error> find_missing() const {
    const std::optional<peer_status> peer = waiter_.control->find_missing(waiter_.comm);
    if (!peer) return std::nullopt;
    const int rank = waiter_.comm.find(peer->job_rank);
    const std::string name = waiter_.comm.name(rank);
    if (peer->unanswered) return error{errc::unreachable, name + " does not answer; it is frozen or cut off", {rank}};
    return error{errc::peer_lost, name + " has left the job or died; see its own output", {rank}};
  }

  std::optional<stall_report> diagnose(interval waited) {
    const std::optional<straggler_query> query = waiter_.query_stragglers(call_number(), waited);
    if (!query) return std::nullopt;
    const std::vector<int> late = query->late();

    // If nobody is late, then either a slow link is still moving data somewhere, or a rank has frozen and the failure
    // detector is about to report it. Neither is a timeout, so the wait goes on for another liveness period.
    if (late.empty()) {
      if (query->working) progress_seen_at_ = waited;
      const interval extension = std::min<interval>(waiter_.config.liveness, 60s);
      if (waited - progress_seen_at_ < waiter_.options.timeout + extension) return std::nullopt;
    }
    const std::string report = query->report(waiter_.comm, waited);
    const char* const advice = late.empty() ? "\nCheck the network between the hosts." : waiter_.advice_on_lateness();
    return stall_report{report + waiter_.comm.recent_calls(), {errc::timeout, report + advice, late}};
  }

  const wait_context& waiter_;
  wait_deadline deadline_;
  bool announced_ = false;
  interval progress_seen_at_{};  // how long the wait had lasted when some rank last said that its call advances
};

}  // namespace rondo::detail
