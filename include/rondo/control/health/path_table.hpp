// The peers to which this rank's TCP data is not getting through. The transport keeps it up to date.
#pragma once

#include <map>
#include <optional>
#include <rondo/control/comm_state.hpp>
#include <string>
#include <utility>

namespace rondo::detail {

class path_table {
 public:
  void note_moving(int job_rank) { stalled_.erase(job_rank); }

  // `diagnosis` is empty for a stall that may yet be a gap, and otherwise names the path and the likely cause.
  void note_stalled(int job_rank, std::string diagnosis) { stalled_[job_rank] = std::move(diagnosis); }

  [[nodiscard]] bool is_stalled(int job_rank) const { return stalled_.contains(job_rank); }
  [[nodiscard]] bool is_broken(int job_rank) const { return is_stalled(job_rank) && !stalled_.at(job_rank).empty(); }

  // The other end has found the path broken. This rank may have begun to wait a moment later.
  void accept_blame(int job_rank) {
    if (is_stalled(job_rank) && !is_broken(job_rank)) note_stalled(job_rank, ": both are alive, but no data passes");
  }

  // The error for the first broken path between this rank and another member. It lists both ends, and blames neither.
  [[nodiscard]] std::optional<error> find_broken(const comm_state& comm) const {
    for (const auto& [job_rank, diagnosis] : stalled_)
      if (const int peer = diagnosis.empty() ? -1 : comm.find(job_rank); peer >= 0)
        return error{errc::transport,
                     text("the path from ", comm.name(comm.rank), " to ", comm.name(peer), " is broken", diagnosis),
                     {std::min(comm.rank, peer), std::max(comm.rank, peer)}};
    return std::nullopt;
  }

 private:
  std::map<int, std::string> stalled_;
};

}  // namespace rondo::detail
