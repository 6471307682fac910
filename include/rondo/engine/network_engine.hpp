// Runs the calls that need a schedule: picks one, remembers it, and feeds the executor its segments.
#pragma once

#include <list>
#include <optional>
#include <rondo/engine/tiers.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

class network_engine {
 public:
  // `near` is the window of this rank's party, if that has several ranks.
  [[gnu::cold]] network_engine(channel& link, const watchman& watch, cost_model costs, std::optional<window> near)
      : rank_{watch.members.rank}, costs_{std::move(costs)}, near_{std::move(near)}, executor_{link, watch} {}

  [[nodiscard]] const cost_model& costs() const { return costs_; }

  [[gnu::noinline]] void run(std::span<const candidate> candidates, const work& task) {
    const choice chosen = costs_.choose(candidates, task);
    const parties& who = costs_.parties_of(chosen);
    const role mine{who, who.of(rank_), who.of(task.root), task.kind == collective::alltoall && task.in == task.out};
    const schedule& plan = plan_for(*chosen.how, mine);
    const geometry shape{task, who, chosen, plan.blocks};

    std::optional<tiers> host;
    if (chosen.carriers != 0 && near_) host.emplace(*near_, plan, shape, executor_);
    const std::size_t carrier = host ? host->carrier() : 0;
    const bool carries = carrier < shape.carriers;
    if (carries)
      executor_.prepare(plan, shape, carrier,
                        task.kind == collective::reduce && mine.me == mine.root && rank_ != task.root);

    const std::size_t ahead = std::min(lanes, shape.cut.segments);
    for (std::size_t segment = 0; segment < shape.cut.segments + ahead; ++segment) {
      if (segment >= ahead && carries) executor_.finish(segment - ahead);
      if (segment >= ahead && host) host->outward(segment - ahead);
      if (segment < shape.cut.segments && host) host->inward(segment);
      if (segment < shape.cut.segments && carries) executor_.start(segment);
    }
  }

 private:
  struct cached_plan {
    const candidate* how;
    const parties* who;
    int root;
    bool in_place;
    schedule plan;
  };

  const schedule& plan_for(const candidate& how, const role& r) {
    constexpr std::size_t most_plans = 64;
    for (const cached_plan& known : plans_)
      if (known.how == &how && known.who == &r.who && known.root == r.root && known.in_place == r.in_place)
        return known.plan;
    if (plans_.size() == most_plans) plans_.clear();
    return plans_.emplace_back(cached_plan{&how, &r.who, r.root, r.in_place, how.build(r)}).plan;
  }

  int rank_;
  cost_model costs_;
  std::optional<window> near_;
  executor executor_;
  std::list<cached_plan> plans_;
};

}  // namespace rondo::detail
