// One communicator's ranks, its calls and its health: what the calling thread and the control thread share.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <rondo/control/comm_health.hpp>
#include <rondo/control/flight_recorder.hpp>
#include <rondo/wire/peer_table.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class comm_state {
 public:
  static constexpr std::uint64_t whole_job = 0;

  // `job` is null in a job of one.
  [[gnu::cold]] comm_state(const wire::peer_table* job, std::uint64_t identity, std::vector<int> job_ranks, int own,
                           std::uint64_t parent_agreement = 0)
      : id{identity},
        origin{parent_agreement},
        rank{own},
        size{static_cast<int>(job_ranks.size())},
        job_{job},
        members_{std::move(job_ranks)} {}

  [[nodiscard]] const std::vector<int>& members() const { return members_; }
  [[nodiscard]] int in_job(int member) const { return members_[static_cast<std::size_t>(member)]; }

  // The member that is this rank of the job, or -1.
  [[nodiscard, gnu::cold]] int find(int job_rank) const {
    const auto found = std::ranges::find(members_, job_rank);
    return found == members_.end() ? -1 : static_cast<int>(found - members_.begin());
  }

  [[nodiscard, gnu::cold]] int gpus() const {
    int count = 0;
    for (const int member : members_) count += job_ != nullptr && (*job_)[member].has_gpu ? 1 : 0;
    return count;
  }

  // "rank 3 (node2, pid 907)", or after a split "rank 1 (rank 3 of the job, node2, pid 907)"
  [[nodiscard, gnu::cold]] std::string name(int member) const {
    if (job_ == nullptr) return "rank 0";
    const wire::peer_info& c = (*job_)[in_job(member)];
    return text("rank ", member, " (", id == whole_job ? "" : text("rank ", c.rank, " of the job, "), c.host, ", pid ",
                c.pid, ")");
  }

  // A failure of this rank, in words for the others.
  [[nodiscard, gnu::cold]] error as_own_failure(const std::exception& exception) const {
    const auto* const known = dynamic_cast<const error*>(&exception);
    if (known != nullptr && !known->ranks().empty() && known->ranks().front() >= 0 && known->ranks().back() < size)
      return *known;
    return {known != nullptr ? known->code() : errc::aborted,
            text(name(rank), " failed: ", known != nullptr ? known->message() : exception.what()),
            {rank}};
  }

  // Lines to end a warning or an error with.
  [[nodiscard, gnu::cold]] std::string recent_calls() const {
    const std::uint64_t made = calls.made();
    std::string lines;
    for (const call_record& c : calls.recent(made, flight_recorder::shown))
      lines += text("\n  ", c.sequence.number, "  ", c.description,
                    c.sequence.number > calls.finished() ? ", unfinished" : "");
    return lines.empty() ? lines : text("\nRecent calls of ", name(rank), ":", lines);
  }

  // The first verdict stands.
  [[gnu::cold]] void fail(const comm_failure& found) {
    const error& cause = found.cause;
    health.record({{cause.code(), text(cause.message(), recent_calls()), cause.ranks()}, found.last_safe_call});
  }

  const std::uint64_t id;      // the same on all members, and that of no other communicator of the job
  const std::uint64_t origin;  // the name of the census that it follows from, or zero
  const int rank, size;
  const instant created = clock::now();
  std::atomic<bool> destroyed = false;  // its communicator is, on this rank
  comm_health health;
  flight_recorder calls;
  std::atomic<std::uint64_t> agreements_done = 0;  // whose decision this rank has taken up

 private:
  const wire::peer_table* job_;
  std::vector<int> members_;
};

}  // namespace rondo::detail
