// The part of a communicator that the calling thread shares with the control thread: its members, its recent calls and
// its health.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <rondo/control/comm_health.hpp>
#include <rondo/control/flight_recorder.hpp>
#include <rondo/control/member_list.hpp>
#include <rondo/wire/peer_table.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class comm_state {
 public:
  static constexpr std::uint64_t whole_job = 0;

  // `job` is null in a job of one.
  comm_state(const wire::peer_table* job, std::uint64_t comm_id, std::vector<int> job_ranks, int own_rank,
             std::uint64_t parent_agreement = 0, std::vector<int> shown_as = {})
      : id{comm_id},
        origin{parent_agreement},
        rank{own_rank},
        size{static_cast<int>(job_ranks.size())},
        label_numbers{std::move(shown_as)},
        job_{job},
        members_{std::move(job_ranks)} {}

  [[nodiscard]] const std::vector<int>& members() const { return members_.job_ranks(); }
  [[nodiscard]] const member_list& roster() const { return members_; }
  [[nodiscard]] int in_job(int member) const { return members()[static_cast<std::size_t>(member)]; }

  // The inverse of `in_job`, or -1 for a rank of the job that is not a member.
  [[nodiscard]] int find(int job_rank) const { return members_.find(job_rank); }

  // Whether a member has joined as a GPU rank, and how many have.
  [[nodiscard]] bool has_gpu(int member) const { return job_ != nullptr && (*job_)[in_job(member)].has_gpu; }
  [[nodiscard]] int gpus() const {
    int count = 0;
    for (int member = 0; member < size; ++member) count += has_gpu(member) ? 1 : 0;
    return count;
  }
  [[nodiscard]] bool mixes_devices() const { return gpus() != 0 && gpus() != size; }

  // "rank 3 (node2, pid 907)", or after a split "rank 1 (rank 3 of the job, node2, pid 907)"
  [[nodiscard]] std::string name(int member) const {
    if (job_ == nullptr) return text("rank ", labels.of(0));
    const wire::peer_info& c = (*job_)[in_job(member)];
    const bool is_plain = id == whole_job || !label_numbers.empty();
    return text("rank ", labels.of(member), " (", is_plain ? "" : text("rank ", c.rank, " of the job, "), c.host,
                ", pid ", c.pid, ")");
  }

  // "ranks 1-3, 7"
  [[nodiscard]] std::string list(std::vector<int> some) const {
    for (int& member : some) member = labels.of(member);
    std::ranges::sort(some);
    return rank_list(some);
  }

  // Turns an exception on this rank into the error that the others get. One that already blames members stays as it is.
  [[nodiscard]] error as_own_failure(const std::exception& exception) const {
    const auto* const known = dynamic_cast<const error*>(&exception);
    if (known != nullptr && !known->ranks().empty() && known->ranks().front() >= 0 && known->ranks().back() < size)
      return *known;
    return {known != nullptr ? known->code() : errc::aborted,
            text(name(rank), " failed: ", known != nullptr ? known->message() : exception.what()),
            {rank}};
  }

  // This rank's last calls, as lines to append to a warning or an error.
  [[nodiscard]] std::string recent_calls() const {
    const std::uint64_t made = calls.made();
    std::string lines;
    for (const call_record& c : calls.recent(made, flight_recorder::shown))
      lines += text("\n  ", c.sequence.number, "  ", c.description,
                    c.sequence.number > calls.finished() ? ", unfinished" : "");
    return lines.empty() ? lines : text("\nRecent calls of ", name(rank), ":", lines);
  }

  // Marks the communicator as failed on this rank only. Does nothing if it has failed already.
  void fail(const comm_failure& found) {
    const error& cause = found.cause;
    health.record({{cause.code(), text(cause.message(), recent_calls()), cause.ranks()}, found.last_safe_call});
  }

  [[nodiscard]] error aborted_here(std::string_view reason) const {
    return {errc::aborted, text(name(rank), " aborted: ", reason.substr(0, 1000)), {rank}};
  }

  // How many subgroups with that hash of tag and ranks this rank has begun to make of it, with this one.
  std::uint64_t count_subgroup(std::uint64_t key) {
    const std::scoped_lock guard{subgroups_lock_};
    return ++subgroups_[key];
  }

  const std::uint64_t id;      // the same on all members, and unique in the job
  const std::uint64_t origin;  // after a shrink, the name of the round of agreement that made it; else zero
  const int rank, size;
  const std::vector<int> label_numbers;  // empty unless a wrapper numbers the members in its own way
  const rank_labels labels{label_numbers};
  const instant created = clock::now();
  std::atomic<bool> destroyed = false;  // the program has destroyed the communicator on this rank
  std::atomic<bool> uses_gpu = false;   // this rank has a backend for calls on GPU memory
  comm_health health;
  flight_recorder calls{labels};
  std::atomic<std::uint64_t> agreements_done = 0;  // rounds whose decision this rank has acted on

 private:
  const wire::peer_table* job_;
  member_list members_;
  std::mutex subgroups_lock_;
  std::map<std::uint64_t, std::uint64_t> subgroups_;
};

}  // namespace rondo::detail
