// Finds a mismatch in a communicator's last calls, after the communicator has been destroyed.
//
// In some calls a rank does not hear from all others: a broadcast's root, for one, only sends. If that was its last
// call, no later one can reveal a mismatch. So the communicator's record is kept, and compared with the call histories
// that the other members send as they leave.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <rondo/control/health/desync_checker.hpp>
#include <utility>

namespace rondo::detail {

struct silent_mismatch {
  std::shared_ptr<comm_state> comm;
  error cause;
};

class final_call_checker {
 public:
  [[nodiscard]] bool empty() const { return closed_.empty(); }

  void add(const std::shared_ptr<comm_state>& comm, const desync_checker& desync) {
    constexpr std::size_t max_kept = 16;
    if (comm->size == 1 || !comm->calls.ended_unconfirmed() || comm->health.known_to_program()) return;
    if (closed_.size() == max_kept) closed_.pop_front();
    closed_.push_back({comm, desync});
    if (comm->id != comm_state::whole_job) relayed_histories_due_ = clock::now() + relay_time;
  }

  // Takes a call history. `in` has read the topic and the communicator's id.
  void receive(std::uint64_t id, wire::reader in) {
    for (closed_comm& e : closed_)
      if (e.comm->id == id) return e.desync.add(call_history::read(in, e.comm->size));
  }

  std::optional<silent_mismatch> take_mismatch() {
    for (auto e = closed_.begin(); e != closed_.end(); ++e)
      if (const std::optional<error> cause = e->desync.find_silent_mismatch()) {
        silent_mismatch found{e->comm, *cause};
        closed_.erase(e);
        return found;
      }
    return std::nullopt;
  }

  // This rank should not leave the job before this time. The members of a split communicator may not be neighbours, so
  // their histories need time to be relayed. The whole job needs none: if any two ranks disagree, two neighbours do.
  [[nodiscard]] instant relayed_histories_due() const { return relayed_histories_due_; }

 private:
  static constexpr interval relay_time = 50ms;

  struct closed_comm {
    std::shared_ptr<comm_state> comm;
    desync_checker desync;
  };

  std::list<closed_comm> closed_;
  instant relayed_histories_due_;
};

}  // namespace rondo::detail
