// Samples the flight recorders of a rank's communicators on the control thread. That gives rondo-status the age of each
// call and the rank's recent waiting, while the calls themselves read no clock for it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <rondo/control/health/comm_registry.hpp>
#include <rondo/control/status/rank_report.hpp>
#include <tuple>
#include <utility>
#include <vector>

namespace rondo::detail {

class call_sampler {
 public:
  static constexpr interval window = 30s;

  explicit call_sampler(const comm_registry& registry) : registry_{registry} {}

  void sample(instant now) {
    totals_ = removed_;
    for (const comm_monitor& monitor : registry_.monitors()) {
      const flight_recorder& calls = monitor.comm().calls;
      totals_.add(calls);
      activity& seen = activities_[monitor.comm().id];
      const std::uint64_t position = calls.made() + calls.finished();
      seen.call.see(position, now);
      seen.work.see(position + calls.advances.read() + calls.polls.read(), now);
      seen.use.see(position + calls.totals().messages, now);
    }
    // Ranks reach their first call at very different times, as they load their data. That makes none of them slow, so
    // the history starts after it.
    if (!totals_.has_begun) return;
    if (history_.empty() || now - history_.back().first >= 1s) history_.emplace_back(now, totals_.waiting);
    while (history_.size() > 1 && now - history_[1].first >= window) history_.pop_front();
  }

  // Keeps the totals of a communicator that the registry is about to lose.
  void remove(const comm_state& comm) {
    removed_.add(comm.calls);
    activities_.erase(comm.id);
  }

  // All of a report but for its links and absent peers.
  [[gnu::cold]] rank_report report() {
    const instant now = clock::now();
    sample(now);
    rank_report out{
        .calls = totals_.calls, .messages = totals_.messages, .bytes = totals_.bytes, .waiting = totals_.waiting};
    if (!history_.empty()) {
      out.window = now - history_.front().first;
      out.recent_waiting = totals_.waiting - history_.front().second;
    }
    // Of two that were used within one sample, the newer communicator is the more likely to be in use.
    std::vector<std::tuple<bool, instant, instant, const comm_state*>> by_interest;
    for (const comm_monitor& monitor : registry_.monitors()) {
      const comm_state& comm = monitor.comm();
      const bool waits =
          comm.calls.setup() || (!comm.health.failed() && (comm.calls.in_a_call() || comm.calls.message_wait()));
      by_interest.emplace_back(waits, activities_[comm.id].use.changed, comm.created, &comm);
    }
    std::ranges::sort(by_interest, std::greater{});
    by_interest.resize(std::min(by_interest.size(), max_reported));
    for (const auto& [waits, used, created, comm] : by_interest) out.comms.push_back(describe(*comm, now));
    return out;
  }

 private:
  static constexpr std::size_t max_reported = 64, max_text_bytes = 1000;

  struct totals {
    std::uint64_t calls = 0, messages = 0, bytes = 0;
    interval waiting{};
    bool has_begun = false;  // a collective has ended, or a message has been posted

    void add(const flight_recorder& recorder) {
      const statistics more = recorder.totals();
      calls += more.calls;
      messages += more.messages;
      bytes += more.bytes;
      waiting += recorder.waited();
      has_begun |= recorder.finished() != 0 || more.messages != 0;
    }
  };

  struct sampled_counter {
    std::uint64_t count = 0;
    instant changed = clock::now();

    void see(std::uint64_t value, instant now) {
      if (std::exchange(count, value) != value) changed = now;
    }
  };

  struct activity {
    sampled_counter call;  // collectives begin and end
    sampled_counter work;  // or they move data, or poll
    sampled_counter use;   // collectives begin and end, or messages are posted
  };

  [[gnu::cold]] comm_report describe(const comm_state& comm, instant now) {
    const activity& seen = activities_[comm.id];
    comm_report out{.id = comm.id,
                    .rank = comm.rank,
                    .members = pack_rank_set(comm.members()),
                    .made = comm.calls.made(),
                    .unchanged_for = now - seen.call.changed,
                    .inactive_for = now - seen.work.changed};
    out.finished = std::min(comm.calls.finished(), out.made);
    for (const call_record& last : comm.calls.recent(out.made, 1))
      out.call = last.description.substr(0, max_text_bytes);
    if (out.made + out.finished != seen.call.count) out.unchanged_for = out.inactive_for = {};
    if (const std::optional<setup_call> setup = comm.calls.setup()) {
      out.setup = setup->name;
      out.setup_for = now - setup->since;
    }
    if (comm.health.failed()) {
      out.failure = comm.health.failure().cause.message().substr(0, max_text_bytes);
    } else if (const std::optional<blocked_message> wait = comm.calls.message_wait()) {
      out.message = wait->args.to_string(comm.labels).substr(0, max_text_bytes);
      out.message_peer = wait->args.peer >= 0 ? comm.in_job(wait->args.peer) : -1;
      out.message_for = now - wait->since;
    }
    return out;
  }

  const comm_registry& registry_;
  std::map<std::uint64_t, activity> activities_;  // by the communicator's id
  totals totals_, removed_;
  std::deque<std::pair<instant, interval>> history_;  // the total waiting, once a second
};

}  // namespace rondo::detail
