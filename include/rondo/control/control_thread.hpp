// The control thread, and the interface through which other threads use its state under one lock. A job has one, for
// all its communicators. It opens connections, sends heartbeats and spreads failures. It sleeps in poll, and a call
// that goes well never involves it.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <rondo/config/wait_deadline.hpp>
#include <rondo/control/control_state.hpp>
#include <rondo/os/notifier.hpp>
#include <rondo/os/thread.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class control_thread {
 public:
  // `notifier` is notified when a communicator fails, a connection opens, or anything else happens that a call may
  // await.
  control_thread(const settings& config, wire::peer_table ranks, wire::acceptor acceptor, os::notifier& notifier)
      : config_{config},
        ranks_{std::move(ranks)},
        notifier_{notifier},
        state_{ranks_, std::move(acceptor), config.liveness} {}

  // Dials the neighbours and starts the thread. That calls `on_tick` at each tick or sooner, without holding the lock.
  void start(std::function<void()> on_tick) {
    on_tick_ = std::move(on_tick);
    for (std::size_t hop = 0; hop < state_.links.hops(); ++hop)
      state_.connections.dial(state_.links.first_connection(hop));
    update([&] { serving_ = true; });
    thread_.start([this] { serve(); });
  }

  [[nodiscard]] const wire::peer_table& ranks() const { return ranks_; }

  [[nodiscard]] interval connect_timeout() const { return state_.connections.connect_timeout; }

  // Counts the connections that have opened, so that a polling transport need not take the lock to find that there is
  // none.
  [[nodiscard]] std::size_t connections_made() const { return connections_made_.load(std::memory_order_acquire); }

  // Counts the calls of `on_tick`, so that a transport that is being polled can do its periodic work by itself.
  [[nodiscard]] std::size_t ticks() const { return ticks_.load(std::memory_order_relaxed); }

  // Counts the ticks in which the transport has seen undelivered data move.
  [[nodiscard]] std::size_t ticks_with_progress() const { return ticks_with_progress_.load(std::memory_order_relaxed); }
  void note_progress() { ticks_with_progress_.fetch_add(1, std::memory_order_relaxed); }

  // It has its own lock.
  link_table& tcp_links() { return state_.status.tcp_links; }

  // The heap whose arenas this thread gives to peers. It is that of the copy of rondo which joined the job.
  [[nodiscard]] os::shared_heap& heap() const { return state_.heap; }

  // For a caller that makes a connection by itself.
  wire::dialer dialer_for(const wire::connection_key& key) {
    const std::scoped_lock guard{lock_};
    return {state_.connections.request_for(key), ranks_.self()};
  }

  void dial(const wire::connection_key& key) {
    update([&] { state_.connections.dial(key); });
  }

  // Runs `action` under the lock, so that it can start, cancel or ask about dials.
  void with_connections(const std::function<void(connection_manager&)>& action) {
    update([&] { action(state_.connections); });
  }

  // An open connection that is waiting for its user, or an empty one.
  wire::connection take(wire::purpose purpose, std::optional<std::uint64_t> id = {}) {
    const std::scoped_lock guard{lock_};
    return state_.connections.take(purpose, id);
  }

  void add_comm(comm_state& comm) {
    update([&] { state_.registry.add_comm(comm); });
  }
  void remove_comm(const std::shared_ptr<comm_state>& comm) {
    update([&] {
      state_.status.calls.remove(*comm);
      state_.registry.remove_comm(comm);
    });
  }

  // Tells the others what `remove_comm` would, but keeps the communicator, which another thread may still be using.
  void announce_leaving(const std::shared_ptr<comm_state>& comm) {
    update([&] { state_.registry.announce_leaving(comm); });
  }

  std::optional<silent_mismatch> take_silent_mismatch() {
    const std::scoped_lock guard{lock_};
    return state_.registry.final_calls.take_mismatch();
  }

  // Reports a failure to all members, and returns whether this thread will go on to fail the communicator.
  bool announce_failure(const comm_state& comm, const comm_failure& found) {
    bool announced = false;
    update([&] {
      comm_monitor* const monitor = state_.registry.find(comm.id);
      announced = monitor != nullptr && serving_;
      if (monitor != nullptr) monitor->declare_failure(found);
    });
    return announced;
  }

  // The same, but it returns once the communicator has failed on this rank, either with this failure or with an earlier
  // one that another rank has reported.
  void declare_failure(comm_state& comm, const comm_failure& found) {
    const bool announced = announce_failure(comm, found);
    for (const instant limit = clock::now() + 1s; announced && !comm.health.failed() && clock::now() < limit;)
      os::sleep_for(500us);
    comm.fail(found);
  }

  // Tells the members that this rank, which has received the communicator's failure, will finish no further call.
  void announce_giving_up(const comm_state& comm) {
    update([&] {
      if (comm_monitor* const monitor = state_.registry.find(comm.id)) monitor->announce_giving_up();
    });
  }

  // Runs `action` under the lock, so that it can read or change this rank's state in one round of agreement.
  void with_round(const comm_state& comm, std::uint64_t round, const std::function<void(agreement_round&)>& action) {
    const std::scoped_lock guard{lock_};
    action(state_.agreements.open(comm, round));
    if (state_.agreements.poll()) thread_.wake();
  }

  // What the departure table knows of a rank.
  peer_status peer(int job_rank) {
    const std::scoped_lock guard{lock_};
    return state_.departures.status(job_rank);
  }

  // The same, and it starts finding out more, so that a later answer is better. It links to the rank, and asks whether
  // that still has the communicator, if one is given.
  peer_status probe(int job_rank, const comm_state* comm = nullptr) {
    const std::scoped_lock guard{lock_};
    state_.extras.probe(job_rank, comm);
    thread_.wake();
    return state_.departures.status(job_rank, comm);
  }

  // A member that has gone with no word of its last call.
  std::optional<peer_status> find_missing(const comm_state& comm) {
    const std::scoped_lock guard{lock_};
    return state_.departures.find_missing(comm);
  }

  // The transport says whether data to a peer is moving. A broken path fails the communicators that have both its ends.
  void note_path(int job_rank, bool stalled) {
    const std::scoped_lock guard{lock_};
    if (stalled) {
      state_.registry.paths.note_stalled(job_rank, "");
    } else {
      state_.registry.paths.note_moving(job_rank);
    }
  }
  void blame_path(int job_rank, const std::string& diagnosis) {
    update([&] { state_.registry.blame_path(job_rank, diagnosis); });
  }
  void accept_blame_of_path(int job_rank) {
    const std::scoped_lock guard{lock_};
    state_.registry.paths.accept_blame(job_rank);
  }
  std::optional<error> find_broken_path(const comm_state& comm) {
    const std::scoped_lock guard{lock_};
    return state_.registry.paths.find_broken(comm);
  }

  // These two are for a communicator that is inside a call, and therefore still registered.
  void announce_calls(const comm_state& comm) {
    update([&] { state_.registry.find(comm.id)->announce_calls(false); });
  }
  straggler_query query_stragglers(const comm_state& comm, std::uint64_t number, interval recent_period) {
    const std::scoped_lock guard{lock_};
    return state_.registry.find(comm.id)->query_stragglers(number, recent_period);
  }

  // Returns true if `done`. Otherwise it sleeps until the control thread has changed something, `other_input` is
  // readable, or 50 ms have passed.
  bool sleep_unless(const std::function<bool()>& done, const os::descriptor& other_input = {}) const {
    const os::notifier::waiter wakeup{notifier_};
    if (done()) return true;
    if (config_.user_options.on_idle) config_.user_options.on_idle();
    os::poll_set set;
    os::watch(set, other_input);
    wakeup.sleep(std::move(set), config_.user_options.on_idle ? 1ms : 50ms);
    return false;
  }

  // Waits in a step of set-up, in which every rank is known to be taking part. The timeout is longer than a dial's,
  // because a failed dial names the rank at fault and this wait cannot.
  [[gnu::cold]] void await(const comm_state& caller, const std::function<bool()>& done,
                           const os::descriptor& other_input = {}) const {
    wait_deadline deadline{config_, std::max(config_.timeout, connect_timeout()) + 2s};
    const auto diagnose = [&](interval waited) {
      return stall_report{.timeout = {errc::bootstrap, text(caller.name(caller.rank), " waited ", to_string(waited),
                                                            " for its peers to connect")}};
    };
    std::optional<instant> failure_seen_at;
    while (!sleep_unless(done, other_input)) {
      caller.health.throw_if_hopeless(caller.calls.made(), failure_seen_at);
      if (const std::optional<error> timeout = deadline.check(diagnose)) throw error{*timeout};
    }
  }

  // Sends a block of the start-up allgather to the rank 2^hop ahead. Returns false while the link to it is not open.
  bool send_block(std::size_t hop, const std::string& block) {
    bool open = false;
    update([&] {
      open = state_.links.ahead(hop).connected_once;
      if (open) state_.links.send_block(hop, block);
    });
    return open;
  }

  // Takes a block from the rank 2^hop behind. Returns false while none has arrived.
  bool take_block(std::size_t hop, std::string& block) {
    const std::scoped_lock guard{lock_};
    std::vector<std::string>& blocks = state_.links.behind(hop).blocks;
    if (blocks.empty()) return false;
    block = std::move(blocks.front());
    blocks.erase(blocks.begin());
    return true;
  }

  bool mesh_is_ready() {
    const std::scoped_lock guard{lock_};
    return state_.links.is_ready();
  }

  // Leaves the job with a goodbye, so that the others do not take this rank for dead. Links go on being mended until
  // that has been delivered, for at most `limit`. Afterwards there is no thread and no socket, and nothing is sent.
  [[gnu::cold]] void leave(interval limit) {
    std::unique_lock guard{lock_};
    const instant histories_due = state_.registry.final_calls.relayed_histories_due();
    guard.unlock();
    while (clock::now() < histories_due) os::sleep_for(1ms);
    guard.lock();
    state_.links.say_goodbye();
    for (const stopwatch waited; serving_ && !state_.links.delivered() && waited.elapsed() < limit; guard.lock()) {
      guard.unlock();
      thread_.wake();
      os::sleep_for(std::clamp<interval>(waited.elapsed() / 8, 100us, 10ms));
    }
    guard.unlock();
    thread_.stop();
    guard.lock();
    serving_ = false;
    // Each rank reads once more after its own call history has been delivered. So of two neighbours that leave
    // together, at least one sees the other's, and can find a mismatch in their last calls.
    state_.read_last_histories();
    state_.links.close();
    state_.connections.close();
    state_.status.close();
  }

 private:
  // Runs `action` under the lock, and wakes the thread to send whatever the sockets did not take at once.
  void update(auto action) {
    const std::scoped_lock guard{lock_};
    action();
    thread_.wake();
  }

  [[gnu::cold]] void serve() {
    const interval tick = state_.links.timing.tick;
    instant last = clock::now();
    instant next_tick_callback = last + tick;

    os::poll_set set;
    instant wake_at;
    do {
      try {
        // The elapsed time is capped, so that time for which this rank was frozen does not count as its neighbours'
        // silence.
        const instant now = clock::now();
        wake_at = now + tick;
        advance(std::min(now - std::exchange(last, now), 2 * tick), set, wake_at);
        if (now >= next_tick_callback) {
          next_tick_callback = now + (tick / 2);
          ticks_.fetch_add(1, std::memory_order_relaxed);
          on_tick_();
        }
      } catch (const std::exception& exception) {
        fail_all_comms(exception);
        set.clear();
      }
    } while (thread_.sleep(set, wake_at - clock::now()));
  }

  // An exception on this thread has no caller to go to, so it fails every communicator, with this rank at fault.
  void fail_all_comms(const std::exception& exception) {
    const auto* const known = dynamic_cast<const error*>(&exception);
    const std::scoped_lock guard{lock_};
    state_.registry.blame_rank(
        ranks_.rank(), known != nullptr ? known->code() : errc::aborted,
        text(ranks_.name(ranks_.rank()), " failed: ", known != nullptr ? known->message() : exception.what()));
    state_.registry.commit_failure();
    notifier_.notify_all();
  }

  // One pass. It fills `set` with what to sleep on, and brings `wake_at` forward if something is due before.
  void advance(interval elapsed, os::poll_set& set, instant& wake_at) {
    const std::scoped_lock guard{lock_};
    const bool changed = state_.advance(elapsed, set);
    connections_made_.store(state_.connections_made, std::memory_order_release);
    if (changed) notifier_.notify_all();
    set.clear();
    state_.connections.watch(set, wake_at);
    state_.links.watch(set, wake_at);
    wake_at = std::min(wake_at, state_.agreements.next_due());
    if (state_.registry.is_collecting_reports() || state_.detector.is_deciding())
      wake_at = std::min(wake_at, clock::now() + (comm_monitor::report_window / 10));
  }

  const settings& config_;
  wire::peer_table ranks_;
  os::notifier& notifier_;
  std::function<void()> on_tick_;
  std::atomic<std::size_t> connections_made_ = 0, ticks_ = 0, ticks_with_progress_ = 0;

  std::mutex lock_;  // guards all below
  control_state state_;
  bool serving_ = false;

  os::service_thread thread_;  // last, so that it stops first
};

}  // namespace rondo::detail
