// A communicator's members as ranks of the job, and the way back from a rank of the job to a member.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

namespace rondo::detail {

class member_list {
 public:
  explicit member_list(std::vector<int> job_ranks) : job_ranks_{std::move(job_ranks)} {
    if (std::ranges::is_sorted(job_ranks_)) return;
    order_.resize(job_ranks_.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, {}, [this](int member) { return in_job(member); });
  }

  [[nodiscard]] const std::vector<int>& job_ranks() const { return job_ranks_; }

  // Returns -1 for a rank that is not a member.
  [[nodiscard]] int find(int job_rank) const {
    if (order_.empty()) {
      const auto found = std::ranges::lower_bound(job_ranks_, job_rank);
      return found != job_ranks_.end() && *found == job_rank ? static_cast<int>(found - job_ranks_.begin()) : -1;
    }
    const auto found = std::ranges::lower_bound(order_, job_rank, {}, [this](int member) { return in_job(member); });
    return found != order_.end() && in_job(*found) == job_rank ? *found : -1;
  }

 private:
  [[nodiscard]] int in_job(int member) const { return job_ranks_[static_cast<std::size_t>(member)]; }

  std::vector<int> job_ranks_;
  std::vector<int> order_;  // the members by their ranks in the job; empty if that is their own order
};

}  // namespace rondo::detail
