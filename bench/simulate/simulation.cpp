#include "simulation.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <queue>
#include <rondo/engine/net/segment_layout.hpp>
#include <tuple>
#include <vector>

namespace simulate {
namespace {

using namespace rondo::detail;

constexpr double frame_bytes = 48;
constexpr std::size_t played_segments = 8;

// A round of one party's, reduced to what takes time. Messages in a row for one peer share a write, and so one cost.
struct round_cost {
  struct letter {
    std::size_t participant, round;  // where it is awaited
    double bytes;
    bool leaves_host, starts_write;
  };

  std::vector<letter> letters;
  double bytes_out = 0, bytes_in = 0;  // on the host's links
  double writes = 0, reads = 0, folded = 0;
  std::size_t receives = 0;
  bool with_everyone = false;  // it has too many messages to list, and waits for the same round of all parties
};

class model {
 public:
  model(const cluster& machines, const participant_list& participants, const choice& chosen, const coll_args& task)
      : machines_{machines}, participants_{participants} {
    const int root = participants.of(task.root);
    std::map<std::pair<std::size_t, std::size_t>, std::deque<std::size_t>> awaited;  // rounds, by sender and receiver
    for (int participant = 0; participant < participants.count(); ++participant) {
      const schedule sched = chosen.how->build({participants, participant, root});
      const segment_layout shape{task, participants, chosen, sched.blocks, {task, chosen, sched.blocks}};
      std::vector<round_cost>& mine = rounds.emplace_back();
      for (const schedule_round& r : sched.rounds) {
        mine.push_back(summarise(sched, r, shape, participant));
        for (const message_step& step : mine.back().with_everyone ? std::vector<message_step>{} : r.receives)
          awaited[{static_cast<std::size_t>(step.peer), rounds.size() - 1}].push_back(mine.size() - 1);
      }
      segments = shape.cut.segments;
      rails = static_cast<double>(shape.rails);
      // Every rank copies the host's whole segment on the way in and on the way out, and reads as much again to fold.
      if (chosen.rails != 0)
        window_ns = (traits_of(task.kind).reduces ? 1.5 : 1) * rails *
                    static_cast<double>(shape.blocks * shape.cut.block * task.element_size) / machines.folded_per_ns;
    }
    for (std::size_t participant = 0; participant < rounds.size(); ++participant)
      for (round_cost& r : rounds[participant])
        for (round_cost::letter& l : r.letters) {
          std::deque<std::size_t>& queue = awaited.at({participant, l.participant});
          l.round = queue.front();
          queue.pop_front();
        }
  }

  [[nodiscard]] std::size_t host_of(std::size_t participant) const {
    return static_cast<std::size_t>(machines_.host_of(participants_[static_cast<int>(participant)].members[0]));
  }

  std::vector<std::vector<round_cost>> rounds;  // by party
  std::size_t segments = 1;
  double rails = 1;      // each runs the same schedule, so one is played, on its part of the link
  double window_ns = 0;  // at each end of a segment

 private:
  [[nodiscard]] round_cost summarise(const schedule& sched, const schedule_round& r, const segment_layout& shape,
                                     int participant) const {
    const auto bytes = [&](block_range data) {
      const std::size_t count =
          shape.of_shares ? static_cast<std::size_t>(data.blocks) * shape.cut.block : shape.locate(data, 0, 0).count;
      return static_cast<double>(
          count * (data.in == buffer_kind::partial ? shape.task.fold.partial_size : shape.task.element_size));
    };
    const auto far = [&](int peer) {
      return host_of(static_cast<std::size_t>(peer)) != host_of(static_cast<std::size_t>(participant));
    };
    round_cost cost;
    cost.with_everyone = participants_.count() > 64 &&
                         std::cmp_greater_equal(std::min(r.sends.size(), r.receives.size()), participants_.count() - 1);
    for (int last = -1; const message_step& step : r.sends) {
      const bool starts_write = std::exchange(last, step.peer) != step.peer;
      cost.writes += starts_write ? 1 : 0;
      cost.bytes_out += far(step.peer) ? bytes(step.data) + frame_bytes : 0;
      if (!cost.with_everyone)
        cost.letters.push_back(
            {static_cast<std::size_t>(step.peer), 0, bytes(step.data) + frame_bytes, far(step.peer), starts_write});
    }
    for (int last = -1; const message_step& step : r.receives) {
      cost.reads += std::exchange(last, step.peer) != step.peer ? 1 : 0;
      cost.bytes_in += far(step.peer) ? bytes(step.data) + frame_bytes : 0;
    }
    cost.receives = cost.with_everyone ? 1 : r.receives.size();
    // A fold of n sources does n-1 sources' worth of work, and a copy one.
    for (const local_step& step : r.steps)
      for (const block_range& source : sched.sources(step).subspan(step.operands > 1 ? 1 : 0))
        cost.folded += bytes(source);
    return cost;
  }

  const cluster& machines_;
  const participant_list& participants_;
};

// Rounds start and end in the order of their times.
class player {
 public:
  player(const cluster& machines, const model& costs, std::size_t segments)
      : machines_{machines},
        costs_{costs},
        rate_{machines.bytes_per_ns / costs.rails},
        segments_{segments},
        busy_(costs.rounds.size()),
        sending_(static_cast<std::size_t>(machines.hosts)),
        receiving_(sending_.size()) {
    for (std::size_t participant = 0; participant < costs.rounds.size(); ++participant)
      for (std::size_t segment = 0; segment < std::min(pipeline_depth, segments); ++segment)
        agenda_.emplace(0, place{participant, segment, 0}, false);
    while (!agenda_.empty()) {
      const auto [time, where, ends] = agenda_.top();
      agenda_.pop();
      ends ? end(time, where) : start(time, where);
    }
  }

  [[nodiscard]] double finish() const { return std::ranges::max(busy_); }

 private:
  using place = std::tuple<std::size_t, std::size_t, std::size_t>;  // party, segment and round
  using event = std::tuple<double, place, bool>;

  struct inbox {
    std::size_t arrived = 0;
    double first = 1e300, last = 0;  // when bytes begin to come, and when the round could end
  };

  [[nodiscard]] const round_cost& cost_of(place p) const { return costs_.rounds[std::get<0>(p)][std::get<2>(p)]; }

  // The round's own start counts as one more arrival.
  void arrive(place p, double first, double last) {
    inbox& box = inboxes_[p];
    box = {box.arrived + 1, std::min(box.first, first), std::max(box.last, last)};
    if (box.arrived == cost_of(p).receives + 1) agenda_.emplace(box.last, p, true);
  }

  void start(double time, place p) {
    const auto [participant, segment, round] = p;
    const round_cost& cost = cost_of(p);
    double& busy = busy_[participant];
    double& link = sending_[costs_.host_of(participant)];
    busy = std::max(busy, time) + (round == 0 ? costs_.window_ns : 0);
    double sent = busy;
    for (const round_cost::letter& l : cost.letters) {
      busy += l.starts_write ? machines_.message_ns / 2 : 0;
      const double begins = l.leaves_host ? std::max(link, busy) : busy;
      const double ends = begins + (l.bytes / (l.leaves_host ? rate_ : machines_.folded_per_ns));
      const double latency = l.leaves_host ? machines_.latency_ns : 0;
      if (l.leaves_host) link = ends;
      sent = std::max(sent, ends);
      arrive({l.participant, segment, l.round}, begins + latency, ends + latency);
    }
    if (cost.with_everyone) {
      const double begins = std::max(link, busy);
      busy += cost.writes * machines_.message_ns / 2;
      link = sent = std::max(begins + (cost.bytes_out / rate_), busy);
      inbox& all = exchanges_[{segment, round}];
      all = {all.arrived + 1, std::min(all.first, begins), std::max(all.last, sent)};
      for (std::size_t peer = 0; peer < busy_.size() && all.arrived == busy_.size(); ++peer)
        arrive({peer, segment, round}, all.first + machines_.latency_ns, all.last + machines_.latency_ns);
    }
    arrive(p, 1e300, sent);
  }

  void end(double time, place p) {
    const auto [participant, segment, round] = p;
    const round_cost& cost = cost_of(p);
    const double first = std::min(time, inboxes_.extract(p).mapped().first);
    double& link = receiving_[costs_.host_of(participant)];
    if (cost.bytes_in > 0) time = std::max(time, link = std::max(link, first) + (cost.bytes_in / rate_));
    // All but the last message can be read while later ones are on their way.
    double& busy = busy_[participant];
    busy = std::max(std::max(busy, first) + (std::max(cost.reads - 1, 0.0) * machines_.message_ns / 2), time) +
           (cost.reads > 0 ? machines_.message_ns / 2 : 0) + (cost.folded / machines_.folded_per_ns);
    if (round + 1 < costs_.rounds[participant].size())
      return agenda_.emplace(busy, place{participant, segment, round + 1}, false);
    busy += costs_.window_ns;
    if (segment + pipeline_depth < segments_)
      agenda_.emplace(busy, place{participant, segment + pipeline_depth, 0}, false);
  }

  const cluster& machines_;
  const model& costs_;
  double rate_;
  std::size_t segments_;
  std::vector<double> busy_, sending_, receiving_;  // until when: by party, and by host
  std::map<place, inbox> inboxes_;
  std::map<std::pair<std::size_t, std::size_t>, inbox> exchanges_;
  std::priority_queue<event, std::vector<event>, std::greater<>> agenda_;
};

}  // namespace

price play(const cluster& machines, std::span<const schedule_algorithm> candidates, const coll_args& task,
           forced_algorithms forced) {
  std::vector<int> hosts(static_cast<std::size_t>(machines.hosts * machines.ranks_per_host));
  for (int rank = 0; int& host : hosts) host = machines.host_of(rank++);
  const auto whole = [](double value) { return static_cast<std::uint64_t>(value); };
  const cost_model chooser{
      placement{hosts},
      true,
      {whole(machines.latency_ns), whole(machines.message_ns), whole(machines.bytes_per_ns * 1000)},
      forced};
  const choice chosen = chooser.choose(candidates, task);
  const model costs{machines, chooser.parties_of(chosen), chosen, task};

  double time = player{machines, costs, std::min(costs.segments, played_segments)}.finish();
  if (costs.segments > played_segments) {
    constexpr std::size_t half = played_segments / 2;
    time +=
        (time - player{machines, costs, half}.finish()) / half * static_cast<double>(costs.segments - played_segments);
  }
  std::vector<double> sent(static_cast<std::size_t>(machines.hosts));
  for (std::size_t participant = 0; participant < costs.rounds.size(); ++participant)
    for (const round_cost& r : costs.rounds[participant]) sent[costs.host_of(participant)] += r.bytes_out;
  return {chosen.how->name, time, std::ranges::max(sent) * costs.rails * static_cast<double>(costs.segments)};
}

}  // namespace simulate
