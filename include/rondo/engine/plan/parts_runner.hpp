// Runs the calls on numbered parts: the allreduce of accumulators, and the sum of a distributed array. Each is made of
// several exchanges, which share the call's number and signature.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <rondo/engine/plan/parts_check.hpp>
#include <rondo/engine/plan/parts_plan.hpp>
#include <rondo/engine/plan/plan_runner.hpp>
#include <span>
#include <string_view>
#include <vector>

namespace rondo::detail {

// The last step of an accumulator's allreduce on one rank, which divides and rounds the fold of all parts.
inline fold_task lone_rank_task(const coll_args& args, const operand& root) {
  return {.sources = {&root, 1}, .out = args.out, .count = args.count, .ranks = static_cast<int>(args.parts->total)};
}

class parts_runner {
 public:
  parts_runner(plan_runner& plans, const wait_context& waiter) : plans_{plans}, waiter_{waiter} {}

  // It only reads the accumulator, which is therefore intact after a failure.
  void allreduce(const coll_args& args) {
    const call_shape call = call_shape::of(args, plans_.source_of_calls());
    exchange_ranges(*args.parts);
    if (waiter_.comm.size == 1) {
      const operand root{args.in, true};
      args.fold(lone_rank_task(args, root));
    } else if (is_plain_allreduce(call, ranges_)) {
      run_plain(args);
    } else {
      plans_.run_schedule(plan_for(call), args);
    }
  }

  // Collective, for a GPU's proxy. The result is valid until the next call.
  const rank_plan& plan_on_gpu(const coll_args& args) {
    exchange_ranges(*args.parts);
    return plan_for(call_shape::of(args, call_source::gpu));
  }

  // The call's one element begins with the range that it covers. Its operator joins only adjacent ranges, so one
  // allreduce is enough if the ranks hold the array in their own order. Otherwise every rank sees that, and they all
  // gather the elements and sort them.
  void sum_array(const coll_args& args) {
    coll_args plain = args;
    plain.kind = collective::allreduce;
    plans_.run<collective::allreduce>(plain);
    if (range_in(args.out) != part_range{0, args.parts->total}) sum_in_any_order(args);
  }

 private:
  static part_range range_in(const std::byte* element) {
    part_range range{};
    std::memcpy(&range, element, sizeof range);
    return range;
  }

  void allgather(const void* own, void* all, std::size_t bytes_each) {
    plans_.run_internal<collective::allgather>({.kind = collective::allgather,
                                                .in = static_cast<const std::byte*>(own),
                                                .out = static_cast<std::byte*>(all),
                                                .count = bytes_each});
  }

  [[gnu::cold]] void require_each_once(std::span<const part_range> ranges, std::uint64_t total,
                                       std::string_view noun) const {
    const parts_check check{waiter_.comm, ranges, total, noun};
    if (check.passed()) return;
    const flight_recorder& calls = waiter_.comm.calls;
    const std::uint64_t number = calls.made();
    waiter_.fail({check.mismatch(text("call ", number, ", ", calls.recent(number, 1).at(0).description)), number - 1});
  }

  // Programs repeat their ranges step after step, so only new ones are checked and get a new schedule.
  void exchange_ranges(const held_parts& own) {
    received_.resize(static_cast<std::size_t>(waiter_.comm.size));
    allgather(&own.range, received_.data(), sizeof own.range);
    if (received_ == ranges_ && own.total == total_) return;
    require_each_once(received_, own.total, "part");
    ranges_ = received_;
    total_ = own.total;
    built_for_ = nullptr;
  }

  const rank_plan& plan_for(const call_shape& call) {
    const comm_topology& topology = plans_.topology();
    if (const participant_list& hosts = topology.groups(call.source); built_for_ != &hosts) {
      const parts_allreduce algorithm{hosts, ranges_, static_cast<int>(total_)};
      schedule_ = algorithm.build(waiter_.comm.rank);
      footprint_ = {algorithm.blocks(), algorithm.most_held_blocks(), algorithm.most_partial_blocks()};
      built_for_ = &hosts;
    }
    plan_ = {
        .own = select_parts_plan(call, topology, footprint_), .participants = &topology.ranks, .sched = &schedule_};
    return plan_;
  }

  // A plain avg divides by the number of ranks, so the kernel is wrapped to divide by the number of parts.
  void run_plain(const coll_args& args) {
    coll_args plain = args;
    plain.kind = collective::allreduce;
    plain.fold.callable = &args;
    plain.fold.kernel = [](const fold_task& task, const void* callable) {
      const auto& original = *static_cast<const coll_args*>(callable);
      fold_task of_parts = task;
      of_parts.ranks = static_cast<int>(original.parts->total);
      original.fold(of_parts);
    };
    plans_.run<collective::allreduce>(plain);
  }

  [[gnu::noinline]] void sum_in_any_order(const coll_args& args) {
    std::vector<std::byte> all(static_cast<std::size_t>(waiter_.comm.size) * args.element_size);
    allgather(args.in, all.data(), args.element_size);
    std::vector<part_range> ranges;
    for (std::size_t at = 0; at < all.size(); at += args.element_size) ranges.push_back(range_in(&all[at]));
    require_each_once(ranges, args.parts->total, "element");
    std::vector<operand> sources;
    for (const int rank : holders_in_order(ranges))
      sources.push_back({&all[static_cast<std::size_t>(rank) * args.element_size]});
    args.fold({.sources = sources, .out = args.out, .count = 1});
  }

  plan_runner& plans_;
  const wait_context& waiter_;
  std::vector<part_range> received_;

  // The ranges of the last allreduce, which have been checked, and what follows from them.
  std::vector<part_range> ranges_;
  std::uint64_t total_ = 0;
  const participant_list* built_for_ = nullptr;  // the hosts or islands of `schedule_`; null if that is out of date
  schedule schedule_;
  parts_footprint footprint_;
  rank_plan plan_;
};

}  // namespace rondo::detail
