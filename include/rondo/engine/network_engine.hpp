// Runs the calls that need a schedule: picks one, remembers it, and feeds the executor its segments.
#pragma once

#include <array>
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
  [[gnu::cold]] network_engine(channel& link, const watchman& watch, cost_model costs, std::optional<window> near,
                               venue site = {})
      : rank_{watch.members.rank}, costs_{std::move(costs)}, near_{std::move(near)}, executor_{link, watch, site} {}

  [[nodiscard]] const cost_model& costs() const { return costs_; }

  [[gnu::noinline]] void run(std::span<const candidate> candidates, const work& task, excerpt origin = {}) {
    const auto& [key, chosen, mine, known_plan, cut] = decide(candidates, task);
    const schedule& plan = *known_plan;
    const geometry shape{task, *mine.who, chosen, plan.blocks, cut, origin};

    const bool stands_in = task.kind == collective::reduce && mine.is_root && rank_ != task.root;
    if (chosen.carriers == 0 || !near_) return feed(plan, shape, nullptr, stands_in);
    tiers host{*near_, plan, shape, executor_};
    feed(plan, shape, &host, stands_in);
  }

 private:
  void feed(const schedule& plan, const geometry& shape, tiers* host, bool stands_in) {
    const std::size_t carrier = host != nullptr ? host->carrier() : 0;
    const bool carries = carrier < shape.carriers;
    if (carries) executor_.prepare(plan, shape, carrier, stands_in);

    const std::size_t ahead = std::min(lanes, shape.cut.segments);
    for (std::size_t segment = 0; segment < shape.cut.segments + ahead; ++segment) {
      if (segment >= ahead && carries) executor_.finish(segment - ahead);
      if (segment >= ahead && host != nullptr) host->outward(segment - ahead);
      if (segment < shape.cut.segments && host != nullptr) host->inward(segment);
      if (segment < shape.cut.segments && carries) executor_.start(segment);
    }
  }

  struct cached_plan {
    const candidate* how;
    const parties* who;
    int root;
    bool in_place;
    schedule plan;
  };

  // All that depends only on a call's shape.
  struct decision {
    struct call_shape {
      const candidate* among;
      std::size_t count, element_size, partial_size;
      int root;
      bool pairwise, in_place;

      bool operator==(const call_shape&) const = default;
    } key{};
    choice chosen;
    struct {
      const parties* who;
      bool is_root;
    } mine{};
    const schedule* plan = nullptr;
    segmentation cut;
  };

  // Programs repeat their calls, and choosing takes as long as a short message does.
  const decision& decide(std::span<const candidate> candidates, const work& task) {
    const bool in_place = task.kind == collective::alltoall && task.in == task.out;
    const decision::call_shape key{candidates.data(), task.count,      task.element_size, task.fold.partial_size,
                                   task.root,         task.pairwise(), in_place};
    decision& known = decisions_[scramble(task.count ^ (static_cast<std::uint64_t>(task.root) << 40) ^
                                          (static_cast<std::uint64_t>(task.kind) << 32)) >>
                                 60];
    if (known.key == key) return known;
    const choice chosen = costs_.choose(candidates, task);
    const parties& who = costs_.parties_of(chosen);
    const role mine{who, who.of(rank_), who.of(task.root), in_place};
    const schedule& plan = plan_for(*chosen.how, mine);
    return known = {key, chosen, {&who, mine.me == mine.root}, &plan, {task, chosen, plan.blocks}};
  }

  const schedule& plan_for(const candidate& how, const role& r) {
    constexpr std::size_t most_plans = 64;
    for (const cached_plan& known : plans_)
      if (known.how == &how && known.who == &r.who && known.root == r.root && known.in_place == r.in_place)
        return known.plan;
    if (plans_.size() == most_plans) plans_.clear(), decisions_.fill({});
    return plans_.emplace_back(cached_plan{&how, &r.who, r.root, r.in_place, how.build(r)}).plan;
  }

  int rank_;
  cost_model costs_;
  std::optional<window> near_;
  executor executor_;
  std::list<cached_plan> plans_;
  std::array<decision, 16> decisions_;
};

}  // namespace rondo::detail
