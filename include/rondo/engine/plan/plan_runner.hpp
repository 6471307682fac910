// Runs a communicator's collectives: it gets each call's plan, and hands the stages to the code that implements them.
// It owns the shared memory and the scratch that they need. It makes no choice of its own: selector.hpp makes them all.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <rondo/control/shm_bootstrap.hpp>
#include <rondo/engine/job/job_context.hpp>
#include <rondo/engine/net/schedule_executor.hpp>
#include <rondo/engine/plan/describe_plan.hpp>
#include <rondo/engine/plan/pipeline.hpp>
#include <rondo/engine/plan/plan_cache.hpp>
#include <rondo/engine/shm/host_collectives.hpp>
#include <rondo/engine/shm/leader_stages.hpp>
#include <rondo/schedule/catalogue.hpp>
#include <rondo/topology/locality_groups.hpp>
#include <rondo/transport/shm.hpp>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

// The code that is particular to one collective. A program compiles only that of the collectives that it calls.
struct collective_code {
  std::span<const schedule_algorithm> schedules;
  void (host_collectives::*run_in_shared_memory)(stage_kind, const coll_args&);
};

template <collective Kind>
inline constexpr collective_code code_for{schedules_for<Kind>, &host_collectives::run<Kind>};

// A program that calls this compiles every collective.
inline const collective_code& code_of(collective kind) {
  switch (kind) {
    case collective::broadcast: return code_for<collective::broadcast>;
    case collective::allreduce: return code_for<collective::allreduce>;
    case collective::reduce: return code_for<collective::reduce>;
    case collective::scan: return code_for<collective::scan>;
    case collective::exscan: return code_for<collective::exscan>;
    case collective::reduce_scatter: return code_for<collective::reduce_scatter>;
    case collective::allgather: return code_for<collective::allgather>;
    case collective::gather: return code_for<collective::gather>;
    case collective::scatter: return code_for<collective::scatter>;
    case collective::alltoall: return code_for<collective::alltoall>;
    default: return code_for<collective::barrier>;
  }
}

// One thread at a time may run calls. Meanwhile another may use `topology`, `fusion_limit` and `describe`.
class plan_runner {
 public:
  // Collective. `caller` is the communicator whose call makes this one: itself, or the one that is being split.
  [[gnu::cold]] plan_runner(const job_context& job, const placement& hosts, comm_endpoint& endpoint,
                            const wait_context& waiter, const comm_state& caller)
      : alone_{hosts.size() == 1},
        waiter_{waiter},
        topology_{hosts},
        cache_{topology_, waiter.comm.rank},
        executor_{endpoint, waiter} {
    if (alone_) return;
    discover_topology(job, hosts);
    shm_bootstrap bootstrap{*job.control, waiter.comm};
    if (topology_.all_share_memory())
      host_ =
          std::make_unique<host_collectives>(open_workspace(bootstrap, hosts, caller), tree_spans(localities(hosts)));
    const placement& groups = groups_.level.empty() ? hosts : groups_.together;
    if (topology_.is_hierarchical(call_source::host) && groups.local_size(waiter.comm.rank) > 1)
      leader_stages_ = std::make_unique<leader_stages>(open_workspace(bootstrap, groups, caller), executor_);
    if (needs_shared_memory(topology_.forced.allreduce) && !host_)
      fail(errc::invalid_argument, "the algorithm ", name_of(topology_.forced.allreduce),
           " needs all ranks on one host and in shared memory, but ",
           hosts.one_host() ? "the transport is " + job.transport_name : "the job spans several hosts");
    for (std::size_t kind = 0; kind < small_call_limits_.size(); ++kind)
      small_call_limits_[kind] = small_call_limit(static_cast<collective>(kind), topology_);
  }

  plan_runner(const plan_runner&) = delete;
  plan_runner& operator=(const plan_runner&) = delete;
  ~plan_runner() = default;

  // One of the program's calls on host memory. Looking up a plan takes about 10 ns, so the quickest calls skip that:
  // their plans are known.
  template <collective Kind>
  void run(const coll_args& args) {
    if (std::max(args.bytes(), args.element_size) < small_call_limits_[static_cast<std::size_t>(Kind)]) {
      host_->run<Kind>(small_call_stage(Kind), args);
    } else if (alone_) {
      copy_local(args);
    } else {
      run_planned(code_for<Kind>, args, source_of(args));
    }
  }

  // One of the library's own calls, which is on host memory on all ranks.
  template <collective Kind>
  void run_internal(const coll_args& args) {
    if (alone_) return copy_local(args);
    run_planned(code_for<Kind>, args, call_source::host);
  }

  bool are_all_ready(interval patience) { return alone_ || (host_ && host_->are_all_ready(patience)); }

  // Once, while no call runs. No cached plan depends on it.
  void set_gpu_topology(gpu_topology gpu) { topology_.gpu = std::move(gpu); }
  [[nodiscard]] const comm_topology& topology() const { return topology_; }

  // Collective. Returns null if the ranks cannot share the memory, and this one is to use memory of its own.
  os::mapping allocate(std::size_t bytes) {
    run_internal<collective::barrier>({});
    if (!host_) return nullptr;
    has_allocations_ = true;
    os::shared_heap& heap = waiter_.control->heap();
    auto* const block = static_cast<std::byte*>(heap.try_allocate(bytes, os::peer_access::write, true));
    return block != nullptr ? os::mapping{block, [&heap](std::byte* first) { heap.free(first); }} : nullptr;
  }

  // After a failure. A peer that reads this rank's buffers in place fails too, rather than trust what it read.
  void revoke() {
    if (host_) host_->revoke();
    if (leader_stages_) leader_stages_->revoke();
  }

  [[nodiscard]] std::uint64_t fusion_limit() const { return select_fusion_limit(topology_, source_of_calls()); }
  [[nodiscard]] const locality_groups& groups() const { return groups_; }

  [[nodiscard]] std::string describe(const coll_args& args) const {
    const std::string stages = describe_plan(shape_of(args, source_of(args)), topology_, code_of(args.kind).schedules);
    const bool is_shared = (host_ || leader_stages_) &&
                           waiter_.control->heap().find(args.in != nullptr ? args.in : args.out, args.bytes());
    return is_shared ? "shared memory: this rank's buffer lies where its peers can read it\n" + stages : stages;
  }

  // A CPU rank among GPU ranks is an island by itself, and runs its part of their plans.
  [[nodiscard]] call_source source_of_calls() const {
    return topology_.mixes_devices ? call_source::gpu : call_source::host;
  }

  // A schedule, with the shared-memory stages before and after it if it is hierarchical.
  void run_schedule(const rank_plan& mine, const coll_args& args) {
    const segment_layout layout{args, mine.own, *mine.participants, *mine.sched};
    if (mine.own.has(stage_kind::schedule)) executor_.prepare(layout, mine.rail, mine.acts_for_root);
    if (mine.own.segments == 1 && mine.own.rails == 0) {  // the shortest calls, to which a pipeline would add 10%
      executor_.start(0);
      executor_.finish(0);
    } else {
      run_segments(mine.own, layout);
    }
  }

 private:
  // No GPU rank can make a compressed call.
  [[nodiscard]] call_source source_of(const coll_args& args) const {
    return args.codec == codec::none ? source_of_calls() : call_source::host;
  }

  [[nodiscard]] call_shape shape_of(const coll_args& args, call_source source) const {
    return call_shape::of(args, source, has_allocations_ && source == call_source::host);
  }

  [[gnu::noinline]] static void copy_local(const coll_args& args) {
    std::byte* const output = args.output(0).data;
    if (const chunk input = args.input(0); args.kind != collective::exscan && input.data != output)
      cpu::copy(output, input.data, input.count * args.element_size);
  }

  [[gnu::flatten]] const rank_plan& look_up(const collective_code& code, const coll_args& args, call_source source) {
    return cache_.get(shape_of(args, source), args, code.schedules);
  }

  [[gnu::noinline]] void run_planned(const collective_code& code, const coll_args& args, call_source source) {
    const rank_plan& mine = look_up(code, args, source);
    if (mine.sched != nullptr) {
      run_schedule(mine, args);
    } else {
      (*host_.*code.run_in_shared_memory)(mine.own.first(), args);
    }
  }

  [[gnu::noinline]] void run_segments(const plan& own, const segment_layout& layout) {
    run_pipeline(
        own,
        [&](stage_kind kind, std::size_t segment) {
          if (kind == stage_kind::shm_broadcast) leader_stages_->broadcast(layout, segment);
          if (kind == stage_kind::shm_reduce_to_leaders) leader_stages_->reduce_to_leaders(layout, segment);
          if (kind == stage_kind::schedule) executor_.start(segment);
        },
        [&](stage_kind kind, std::size_t segment) {
          if (kind == stage_kind::schedule) executor_.finish(segment);
          if (kind == stage_kind::shm_copy_from_leaders) leader_stages_->copy_from_leaders(layout, segment);
        });
  }

  [[gnu::cold]] void discover_topology(const job_context& job, const placement& hosts) {
    topology_.shared_memory = job.shares_memory;
    topology_.network = job.link_costs;
    topology_.shm_rings = ring_costs;
    topology_.mixes_devices = waiter_.comm.mixes_devices();
    topology_.forced = job.config.forced;
    topology_.tuning_rules = job.config.tuning.rules;
    if (!topology_.all_share_memory()) return;
    // All ranks must select alike, so rank 0's cores speak for all.
    topology_.oversubscribed = job.peers()->contention_with(waiter_.comm.in_job(0)).oversubscribed();
    groups_ = find_locality_groups(localities(hosts));
    if (!groups_.level.empty()) topology_.locality_groups.emplace(groups_.together);
  }

  // Of the ranks that `groups` puts together with this one.
  [[nodiscard]] std::vector<locality> localities(const placement& groups) const {
    const std::vector<int> ranks = groups.host_ranks(waiter_.comm.rank);
    std::vector<locality> result(ranks.size());
    for (std::size_t i = 0; i < ranks.size(); ++i)
      result[i] = waiter_.control->ranks()[waiter_.comm.in_job(ranks[i])].location;
    return result;
  }

  // Collective among the ranks that `groups` puts together with this one.
  shm_workspace open_workspace(shm_bootstrap& bootstrap, const placement& groups, const comm_state& caller) {
    std::vector<int> ranks = groups.host_ranks(waiter_.comm.rank);
    const shm_layout layout = topology_.workspace_layout();
    const std::size_t bytes = ranks.size() * layout.area_bytes();
    const os::descriptor memory = bootstrap.share(ranks, bytes, caller, preferred_numa_nodes(localities(groups)));
    return {os::map_shared(memory, true, bytes), layout, std::move(ranks), waiter_};
  }

  std::unique_ptr<host_collectives> host_;                           // null unless all ranks share memory
  std::array<std::size_t, collectives.size()> small_call_limits_{};  // by collective
  bool alone_;
  bool has_allocations_ = false;
  const wait_context& waiter_;
  comm_topology topology_;
  locality_groups groups_;
  plan_cache cache_;
  std::unique_ptr<leader_stages> leader_stages_;  // null unless this rank's group is one of several, and has more ranks
  schedule_executor executor_;
};

}  // namespace rondo::detail
