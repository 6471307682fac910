// Runs the calls that need a schedule: picks one, remembers it, and feeds the executor its segments.
#pragma once

#include <array>
#include <list>
#include <optional>
#include <rondo/engine/shm/leader_stages.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

class network_engine {
 public:
  // `near` is the window of this rank's party, if that has several ranks.
  [[gnu::cold]] network_engine(comm_endpoint& link, const wait_context& waiter, cost_model costs,
                               std::optional<shm_workspace> near, venue site = {})
      : rank_{waiter.comm.rank}, costs_{std::move(costs)}, near_{std::move(near)}, executor_{link, waiter, site} {}

  [[nodiscard]] const cost_model& costs() const { return costs_; }

  [[gnu::noinline]] void run(std::span<const schedule_algorithm> candidates, const coll_args& task,
                             excerpt origin = {}) {
    const auto& [key, chosen, mine, known_plan, cut] = decide(candidates, task);
    const schedule& sched = *known_plan;
    const segment_layout shape{task, *mine.participants, chosen, sched.blocks, cut, origin};

    const bool stands_in = task.kind == collective::reduce && mine.is_root && rank_ != task.root;
    if (chosen.rails == 0 || !near_) return feed(sched, shape, nullptr, stands_in);
    tiers host{*near_, sched, shape, executor_};
    feed(sched, shape, &host, stands_in);
  }

 private:
  void feed(const schedule& sched, const segment_layout& shape, tiers* host, bool stands_in) {
    const std::size_t rail = host != nullptr ? host->rail() : 0;
    const bool carries = rail < shape.rails;
    if (carries) executor_.prepare(sched, shape, rail, stands_in);

    const std::size_t ahead = std::min(pipeline_depth, shape.cut.segments);
    for (std::size_t segment = 0; segment < shape.cut.segments + ahead; ++segment) {
      if (segment >= ahead && carries) executor_.finish(segment - ahead);
      if (segment >= ahead && host != nullptr) host->outward(segment - ahead);
      if (segment < shape.cut.segments && host != nullptr) host->inward(segment);
      if (segment < shape.cut.segments && carries) executor_.start(segment);
    }
  }

  struct cached_plan {
    const schedule_algorithm* how;
    const participant_list* participants;
    int root;
    bool in_place;
    schedule sched;
  };

  // All that depends only on a call's shape.
  struct decision {
    struct call_shape {
      const schedule_algorithm* among;
      std::size_t count, element_size, partial_size;
      int root;
      bool pairwise, in_place;

      bool operator==(const call_shape&) const = default;
    } key{};
    choice chosen;
    struct {
      const participant_list* participants;
      bool is_root;
    } mine{};
    const schedule* sched = nullptr;
    segmentation cut;
  };

  // Programs repeat their calls, and choosing takes as long as a short message does.
  const decision& decide(std::span<const schedule_algorithm> candidates, const coll_args& task) {
    const bool in_place = task.kind == collective::alltoall && task.in == task.out;
    const decision::call_shape key{candidates.data(), task.count,      task.element_size, task.fold.partial_size,
                                   task.root,         task.pairwise(), in_place};
    decision& known = decisions_[scramble(task.count ^ (static_cast<std::uint64_t>(task.root) << 40) ^
                                          (static_cast<std::uint64_t>(task.kind) << 32)) >>
                                 60];
    if (known.key == key) return known;
    const choice chosen = costs_.choose(candidates, task);
    const participant_list& participants = costs_.parties_of(chosen);
    const schedule_args mine{participants, participants.of(rank_), participants.of(task.root), in_place};
    const schedule& sched = plan_for(*chosen.how, mine);
    return known = {key, chosen, {&participants, mine.me == mine.root}, &sched, {task, chosen, sched.blocks}};
  }

  const schedule& plan_for(const schedule_algorithm& how, const schedule_args& r) {
    constexpr std::size_t most_plans = 64;
    for (const cached_plan& known : plans_)
      if (known.how == &how && known.participants == &r.participants && known.root == r.root &&
          known.in_place == r.in_place)
        return known.sched;
    if (plans_.size() == most_plans) plans_.clear(), decisions_.fill({});
    return plans_.emplace_back(cached_plan{&how, &r.participants, r.root, r.in_place, how.build(r)}).sched;
  }

  int rank_;
  cost_model costs_;
  std::optional<shm_workspace> near_;
  executor executor_;
  std::list<cached_plan> plans_;
  std::array<decision, 16> decisions_;
};

}  // namespace rondo::detail
