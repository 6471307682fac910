// One rank's recent plans, each with that rank's part in it. Programs repeat their calls, and selecting a schedule
// takes as long as sending a short message.
#pragma once

#include <algorithm>
#include <array>
#include <list>
#include <rondo/core/call_header.hpp>
#include <rondo/engine/plan/selector.hpp>
#include <rondo/schedule/schedule.hpp>
#include <span>

namespace rondo::detail {

// A plan as one rank runs it.
struct rank_plan {
  plan own;  // without the stages that only other ranks run

  // The rest is set if the plan has a schedule, whether or not this rank runs that.
  const participant_list* participants = nullptr;
  const schedule* sched = nullptr;
  std::size_t rail = 0;        // this rank's place among the ranks of its participant
  bool acts_for_root = false;  // it gets a slice of the result of a reduce, and has no output buffer for it
};

struct cached_plan {
  call_shape call;
  int root = 0;
  bool in_place = false;
  std::uint32_t generation = 0;  // of the cache's schedules, to which `value` points
  rank_plan value;
};

class plan_cache {
 public:
  plan_cache(const comm_topology& topology, int rank) : topology_{topology}, rank_{rank} {}

  // The result is valid until the next call of this function.
  const rank_plan& get(const call_shape& call, const coll_args& args, std::span<const schedule_algorithm> candidates) {
    const int root = args.root;
    const bool in_place = args.kind == collective::alltoall && args.in == args.out;  // no other schedule depends on it
    const std::uint64_t hash =
        scramble(call.count ^ (static_cast<std::uint64_t>(call.kind) << 32) ^
                 (static_cast<std::uint64_t>(call.source) << 37) ^ (static_cast<std::uint64_t>(root) << 40));
    cached_plan& entry = args.kept_plan != nullptr ? *args.kept_plan : plans_[hash >> (64 - plan_bits)];
    if (entry.call != call || entry.root != root || entry.in_place != in_place || entry.generation != generation_) {
      const rank_plan made = make(call, root, in_place, candidates);
      entry = {call, root, in_place, generation_, made};
    }
    return entry.value;
  }

 private:
  static constexpr unsigned plan_bits = 4;
  static constexpr std::size_t max_schedules = 64;

  struct schedule_entry {
    const schedule_algorithm* built_by;
    const participant_list* participants;
    int root;
    bool in_place;
    schedule value;
  };

  [[gnu::noinline]] rank_plan make(const call_shape& call, int root, bool in_place,
                                   std::span<const schedule_algorithm> candidates) {
    const plan whole = select_plan(call, topology_, candidates);
    rank_plan result{whole};
    if (whole.schedule == nullptr) return result;

    const participant_list& participants = whole.rails != 0 ? topology_.groups(call.source) : topology_.ranks;
    const schedule_args args{participants, participants.of(rank_), participants.of(root), in_place};
    const std::vector<int>& members = participants[args.me].members;
    result.participants = &participants;
    result.sched = &schedule_for(*whole.schedule, args);
    result.rail = static_cast<std::size_t>(std::ranges::find(members, rank_) - members.begin());
    const bool on_root_host = args.me == args.root;
    result.acts_for_root = call.kind == collective::reduce && on_root_host && rank_ != root;

    // A rank that is alone on its host has no stage but the schedule.
    const auto takes_part = [&](stage_scope scope) {
      switch (scope) {
        case stage_scope::leaders: return result.rail < whole.rails;
        case stage_scope::each_host: return members.size() > 1;
        case stage_scope::root_host: return members.size() > 1 && on_root_host;
        case stage_scope::other_hosts: return members.size() > 1 && !on_root_host;
        default: return true;
      }
    };
    result.own.stage_count = 0;
    for (const stage& each : whole.stages())
      if (takes_part(each.scope)) result.own.add(each);
    return result;
  }

  // A schedule does not depend on the count, so many plans share one.
  const schedule& schedule_for(const schedule_algorithm& builder, const schedule_args& args) {
    for (const schedule_entry& entry : schedules_)
      if (entry.built_by == &builder && entry.participants == &args.participants && entry.root == args.root &&
          entry.in_place == args.in_place)
        return entry.value;
    if (schedules_.size() == max_schedules) {
      schedules_.clear();
      ++generation_;
    }
    schedules_.push_back({&builder, &args.participants, args.root, args.in_place, builder.build(args)});
    return schedules_.back().value;
  }

  const comm_topology& topology_;
  int rank_;
  std::array<cached_plan, std::size_t{1} << plan_bits> plans_;
  std::list<schedule_entry> schedules_;
  std::uint32_t generation_ = 0;
};

}  // namespace rondo::detail
