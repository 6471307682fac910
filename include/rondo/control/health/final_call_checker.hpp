// Communicators that ended after a call in which this rank did not hear from all others, as a broadcast's root does
// not. No later call can find a mismatch there, so the other members' claims are still held against their journals.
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
  [[nodiscard]] bool empty() const { return endings_.empty(); }

  [[gnu::cold]] void add(const std::shared_ptr<comm_state>& comm, const desync_checker& desync) {
    constexpr std::size_t most = 16;
    if (comm->size == 1 || !comm->calls.ended_unconfirmed() || comm->health.known_to_program()) return;
    if (endings_.size() == most) endings_.pop_front();
    endings_.push_back({comm, desync});
    if (comm->id != comm_state::whole_job) relayed_histories_due_ = clock::now() + relay_time;
  }

  // `in` has read the claim's topic and communicator.
  [[gnu::cold]] void receive(std::uint64_t id, wire::reader in) {
    for (ending& e : endings_)
      if (e.comm->id == id) return e.desync.add(call_history::read(in, e.comm->size));
  }

  [[gnu::cold]] std::optional<silent_mismatch> take_mismatch() {
    for (auto e = endings_.begin(); e != endings_.end(); ++e)
      if (const std::optional<error> cause = e->desync.find_silent_mismatch()) {
        silent_mismatch found{e->comm, *cause};
        endings_.erase(e);
        return found;
      }
    return std::nullopt;
  }

  // If the whole job disagrees, two neighbours do. A part's members may hear each other only through other ranks.
  [[nodiscard]] instant relayed_histories_due() const { return relayed_histories_due_; }

 private:
  static constexpr interval relay_time = 50ms;

  struct ending {
    std::shared_ptr<comm_state> comm;
    desync_checker desync;
  };

  std::list<ending> endings_;
  instant relayed_histories_due_;
};

}  // namespace rondo::detail
