#include "simulation.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <queue>
#include <rondo/engine/gpu/peer/layout.hpp>
#include <rondo/engine/net/segment_layout.hpp>
#include <rondo/engine/plan/selector.hpp>
#include <rondo/engine/shm/single_pass.hpp>
#include <tuple>
#include <vector>

namespace simulate {
namespace {

using namespace rondo::detail;

constexpr double frame_bytes = 48;
constexpr std::size_t max_simulated_segments = 12;

// One participant's round, reduced to what takes time. Messages in a row for one peer share a write, and so one cost.
struct round_cost {
  struct message {
    std::size_t participant, round;  // which receive it
    double bytes;
    bool leaves_host, starts_write;
  };

  std::vector<message> messages;
  double bytes_out = 0, bytes_in = 0;  // on the host's links
  double writes = 0, reads = 0, folded = 0;
  std::size_t receives = 0;
  bool all_to_all = false;  // it has too many messages to list, and waits for the same round of all participants
};

// The rounds of every participant's schedule, for one segment.
class call_costs {
 public:
  call_costs(const cluster& machines, const participant_list& participants, const plan& call_plan,
             const coll_args& args)
      : machines_{machines}, participants_{participants} {
    const int root = participants.of(args.root);
    std::map<std::pair<std::size_t, std::size_t>, std::deque<std::size_t>> awaited;  // rounds, by sender and receiver
    for (int participant = 0; participant < participants.count(); ++participant) {
      const schedule sched = call_plan.schedule->build({participants, participant, root});
      const segment_layout layout{args, call_plan, participants, sched};
      std::vector<round_cost>& mine = rounds.emplace_back();
      for (const schedule_round& r : sched.rounds) {
        mine.push_back(summarise(sched, r, layout, participant));
        for (const message_step& step : mine.back().all_to_all ? std::vector<message_step>{} : r.receives)
          awaited[{static_cast<std::size_t>(step.peer), rounds.size() - 1}].push_back(mine.size() - 1);
      }
      segments = layout.segments;
      depth = layout.depth;
      rails = static_cast<double>(layout.rails);
      slice_bytes = static_cast<double>(layout.blocks * layout.block_elements * args.element_size);
    }
    for (std::size_t participant = 0; participant < rounds.size(); ++participant)
      for (round_cost& r : rounds[participant])
        for (round_cost::message& each : r.messages) {
          std::deque<std::size_t>& queue = awaited.at({participant, each.participant});
          each.round = queue.front();
          queue.pop_front();
        }
    price_stages(call_plan, args);
  }

  [[nodiscard]] std::size_t link_of(std::size_t participant) const {
    return machines_.gpu ? participant : host_of(participant);
  }

  [[nodiscard]] std::size_t host_of(std::size_t participant) const {
    return static_cast<std::size_t>(machines_.host_of(participants_[static_cast<int>(participant)].members[0]));
  }

  std::vector<std::vector<round_cost>> rounds;  // by participant
  std::size_t segments = 1, depth = 1;
  double rails = 1;  // all run the same schedule, so one is simulated, with its part of the link
  double slice_bytes = 0;
  double before_ns = 0, after_ns = 0;  // the stages at the two ends of a segment
  std::size_t chunks = 1;              // of each of those, between which a rank attends to its other segments

 private:
  void price_stages(const plan& call_plan, const coll_args& args) {
    if (call_plan.rails == 0) return;
    // On the way in a rank writes the other leaders' slices, and a leader folds its own from the other ranks. On the
    // way out a leader writes its slice, and a rank copies all the others.
    if (!machines_.gpu) {
      const double slice_ns = slice_bytes / machines_.folded_per_ns;
      const auto others = static_cast<double>(participants_.largest - 1);
      before_ns = (traits_of(args.kind).reduces ? rails - 1 + others : rails) * slice_ns;
      after_ns = rails * slice_ns;
      const std::size_t capacity = shm_layout::within_budget(participants_.largest, 1).capacity;
      chunks = divide_up(static_cast<std::size_t>(slice_bytes),
                         shm_exchange::chunk_bytes(capacity, call_plan.rails, static_cast<std::size_t>(slice_bytes)));
      chunks = std::max<std::size_t>(chunks, 1) * call_plan.rails;
      return;
    }
    for (const stage& each : call_plan.stages()) {
      if (each.kind == stage_kind::schedule) continue;
      double& end = each.kind == stage_kind::gpu_copy_from_leaders ? after_ns : before_ns;
      end = price_island_stage(*machines_.gpu, each.kind, slice_bytes, rails, machines_.ranks_per_host);
    }
  }

  [[nodiscard]] round_cost summarise(const schedule& sched, const schedule_round& r, const segment_layout& layout,
                                     int participant) const {
    const auto bytes = [&](block_range data) {
      const std::size_t count = layout.of_shares ? static_cast<std::size_t>(data.blocks) * layout.block_elements
                                                 : layout.locate(data, 0, 0).count;
      return static_cast<double>(count * layout.width(data));
    };
    const auto on_other_host = [&](int peer) {
      return host_of(static_cast<std::size_t>(peer)) != host_of(static_cast<std::size_t>(participant));
    };
    round_cost cost;
    cost.all_to_all = participants_.count() > 64 &&
                      std::cmp_greater_equal(std::min(r.sends.size(), r.receives.size()), participants_.count() - 1);
    for (int last = -1; const message_step& step : r.sends) {
      const bool starts_write = std::exchange(last, step.peer) != step.peer;
      cost.writes += starts_write ? 1 : 0;
      cost.bytes_out += on_other_host(step.peer) ? bytes(step.data) + frame_bytes : 0;
      if (!cost.all_to_all)
        cost.messages.push_back({static_cast<std::size_t>(step.peer), 0, bytes(step.data) + frame_bytes,
                                 on_other_host(step.peer), starts_write});
    }
    for (int last = -1; const message_step& step : r.receives) {
      cost.reads += std::exchange(last, step.peer) != step.peer ? 1 : 0;
      cost.bytes_in += on_other_host(step.peer) ? bytes(step.data) + frame_bytes : 0;
    }
    cost.receives = cost.all_to_all ? 1 : r.receives.size();
    // A fold of n sources does n-1 sources' worth of work, and a copy one.
    for (const local_step& step : r.steps)
      for (const block_range& source : sched.sources(step).subspan(step.operands > 1 ? 1 : 0))
        cost.folded += bytes(source);
    return cost;
  }

  const cluster& machines_;
  const participant_list& participants_;
};

// Starts and ends all participants' rounds in the order of their times.
class event_simulation {
 public:
  event_simulation(const cluster& machines, const call_costs& costs, std::size_t segments)
      : machines_{machines},
        costs_{costs},
        rate_{machines.bytes_per_ns / (machines.gpu ? 1 : costs.rails)},
        entry_ns_{machines.gpu ? machines.gpu->entry_ns : 0},
        lanes_{machines.gpu ? pipeline_depth : 1},
        segments_{segments},
        busy_(costs.rounds.size() * lanes_),
        sending_(machines.gpu ? costs.rounds.size() : static_cast<std::size_t>(machines.hosts)),
        receiving_(sending_.size()) {
    for (std::size_t participant = 0; participant < costs.rounds.size(); ++participant)
      for (std::size_t segment = 0; segment < std::min(costs.depth, segments); ++segment)
        events_.emplace(0, step::chunk_before, round_id{participant, segment, 0});
    while (!events_.empty()) {
      const auto [time, what, where] = events_.top();
      events_.pop();
      if (what == step::round_starts) start(time, where);
      if (what == step::round_ends) end(time, where);
      if (what >= step::chunk_after) run_chunk(time, what, where);
    }
  }

  [[nodiscard]] double finish() const { return std::ranges::max(busy_); }

 private:
  // At equal times, in this order.
  enum class step : std::uint8_t { round_starts, round_ends, chunk_after, chunk_before };

  using round_id = std::tuple<std::size_t, std::size_t, std::size_t>;  // participant, segment, and round or chunk
  using event = std::tuple<double, step, round_id>;

  struct arrivals {
    std::size_t arrived = 0;
    double first = 1e300, last = 0;  // when bytes begin to come, and when the round could end
  };

  [[nodiscard]] const round_cost& cost_of(round_id id) const { return costs_.rounds[std::get<0>(id)][std::get<2>(id)]; }

  // The round's own start counts as one more arrival.
  void arrive(round_id id, double first, double last) {
    arrivals& seen = arrivals_[id];
    seen = {seen.arrived + 1, std::min(seen.first, first), std::max(seen.last, last)};
    if (seen.arrived == cost_of(id).receives + 1) events_.emplace(seen.last, step::round_ends, id);
  }

  // A chunk of the stage before or after the schedule. It runs when the rank has nothing else to do.
  void run_chunk(double time, step which, round_id id) {
    const auto [participant, segment, chunk] = id;
    double& busy = busy_[(participant * lanes_) + (segment % lanes_)];
    if (busy > time) return events_.emplace(busy, which, id);
    busy = time +
           ((which == step::chunk_before ? costs_.before_ns : costs_.after_ns) / static_cast<double>(costs_.chunks));
    if (chunk + 1 < costs_.chunks) {
      events_.emplace(busy, which, round_id{participant, segment, chunk + 1});
    } else if (which == step::chunk_before) {
      events_.emplace(busy, step::round_starts, round_id{participant, segment, 0});
    } else if (segment + costs_.depth < segments_) {
      events_.emplace(busy, step::chunk_before, round_id{participant, segment + costs_.depth, 0});
    }
  }

  void start(double time, round_id id) {
    const auto [participant, segment, round] = id;
    const round_cost& cost = cost_of(id);
    double& busy = busy_[(participant * lanes_) + (segment % lanes_)];
    double& link = sending_[costs_.link_of(participant)];
    busy = std::max(busy, time) + (cost.writes > 0 ? entry_ns_ : 0);
    double sent = busy;
    for (const round_cost::message& each : cost.messages) {
      busy += each.starts_write ? machines_.message_ns / 2 : 0;
      const double begins = each.leaves_host ? std::max(link, busy) : busy;
      const double ends = begins + (each.bytes / (each.leaves_host ? rate_ : machines_.folded_per_ns));
      const double latency = each.leaves_host ? machines_.latency_ns : 0;
      if (each.leaves_host) link = ends;
      sent = std::max(sent, ends);
      arrive({each.participant, segment, each.round}, begins + latency, ends + latency);
    }
    if (cost.all_to_all) {
      const double begins = std::max(link, busy);
      busy += cost.writes * machines_.message_ns / 2;
      link = sent = std::max(begins + (cost.bytes_out / rate_), busy);
      arrivals& all = exchanges_[{segment, round}];
      all = {all.arrived + 1, std::min(all.first, begins), std::max(all.last, sent)};
      for (std::size_t peer = 0; peer < costs_.rounds.size() && all.arrived == costs_.rounds.size(); ++peer)
        arrive({peer, segment, round}, all.first + machines_.latency_ns, all.last + machines_.latency_ns);
    }
    arrive(id, 1e300, sent);
  }

  void end(double time, round_id id) {
    const auto [participant, segment, round] = id;
    const round_cost& cost = cost_of(id);
    const double first = std::min(time, arrivals_.extract(id).mapped().first);
    double& link = receiving_[costs_.link_of(participant)];
    if (cost.bytes_in > 0) {
      link = std::max(link, first) + (cost.bytes_in / rate_);
      time = std::max(time, link);
    }
    // All but the last message can be read while later ones are on their way.
    double& busy = busy_[(participant * lanes_) + (segment % lanes_)];
    busy = std::max(std::max(busy, first) + (std::max(cost.reads - 1, 0.0) * machines_.message_ns / 2), time) +
           (cost.reads > 0 ? machines_.message_ns / 2 : 0) + (cost.folded / machines_.folded_per_ns) +
           (cost.reads > 0 ? entry_ns_ : 0);
    const bool is_last = round + 1 == costs_.rounds[participant].size();
    events_.emplace(busy, is_last ? step::chunk_after : step::round_starts,
                    round_id{participant, segment, is_last ? 0 : round + 1});
  }

  const cluster& machines_;
  const call_costs& costs_;
  double rate_, entry_ns_;
  std::size_t lanes_, segments_;
  std::vector<double> busy_, sending_, receiving_;  // when each participant's lanes, and the links, become free
  std::map<round_id, arrivals> arrivals_;
  std::map<std::pair<std::size_t, std::size_t>, arrivals> exchanges_;
  std::priority_queue<event, std::vector<event>, std::greater<>> events_;
};

gpu_topology gpu_topology_of(const participant_list& hosts) {
  if (hosts.count() > 1) return {.islands = hosts};
  return {hosts, gpu_model::blocks, gpu::peer_buffer_layout::channel_for(hosts.largest).slot_bytes,
          gpu::channel_layout::ll_payload_bytes};
}

}  // namespace

price play(const cluster& machines, std::span<const schedule_algorithm> candidates, const coll_args& args,
           forced_algorithms forced) {
  std::vector<int> hosts(static_cast<std::size_t>(machines.hosts * machines.ranks_per_host));
  for (int rank = 0; int& host : hosts) host = machines.host_of(rank++);
  const auto whole = [](double value) { return static_cast<std::uint64_t>(value); };
  comm_topology topology{placement{hosts}};
  topology.network = {whole(machines.latency_ns), whole(machines.message_ns), whole(machines.bytes_per_ns * 1000)};
  topology.shm_rings = topology.network;
  topology.forced = forced;
  if (machines.gpu) topology.gpu = gpu_topology_of(topology.hosts);
  const call_shape call = call_shape::of(args, machines.gpu ? call_source::gpu : call_source::host);
  const plan call_plan = select_plan(call, topology, candidates);
  if (machines.gpu && call_plan.channels != 0) {
    const kernel_price kernel = price_peer_kernel(*machines.gpu, call_plan, args, machines.ranks_per_host);
    return {call_plan.first() == stage_kind::gpu_one_shot ? algorithm::one_shot : algorithm::two_shot,
            kernel.nanoseconds, kernel.bytes_sent};
  }
  const call_costs costs{machines, call_plan.rails != 0 ? topology.hosts : topology.ranks, call_plan, args};

  double time = event_simulation{machines, costs, std::min(costs.segments, max_simulated_segments)}.finish();
  if (costs.segments > max_simulated_segments) {
    constexpr std::size_t half = max_simulated_segments / 2;
    time += (time - event_simulation{machines, costs, half}.finish()) / half *
            static_cast<double>(costs.segments - max_simulated_segments);
  }
  std::vector<double> sent(static_cast<std::size_t>(machines.hosts));
  for (std::size_t participant = 0; participant < costs.rounds.size(); ++participant)
    for (const round_cost& r : costs.rounds[participant]) sent[costs.host_of(participant)] += r.bytes_out;
  return {call_plan.schedule->name, time + (machines.gpu ? machines.gpu->launch_ns : 0),
          std::ranges::max(sent) * costs.rails * static_cast<double>(costs.segments)};
}

}  // namespace simulate
