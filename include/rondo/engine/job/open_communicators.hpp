// Keeps the list of a job's open communicators, and leaves the job when the last one ends or the process exits. Leaving
// flushes what was reported as sent, and reports the errors and messages that the program never picked up.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <rondo/control/control_thread.hpp>
#include <rondo/engine/job/unhandled_errors.hpp>
#include <rondo/engine/p2p/shared_transport.hpp>
#include <rondo/os/exit.hpp>
#include <rondo/trace/timeline.hpp>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace rondo::detail {

class open_communicators final : public os::exit_listener {
 public:
  using comm_pointer = std::shared_ptr<comm_state>;

  // It keeps the references, which are to members of the job that owns it.
  open_communicators(const settings& config, const comm_pointer& world, std::unique_ptr<timeline>& trace,
                     shared_transport& transport, const std::unique_ptr<control_thread>& control)
      : config_{config}, world_{world}, trace_{trace}, transport_{transport}, control_{control} {}

  void add(const comm_pointer& comm) {
    const std::scoped_lock guard{lock_};
    if (control_) control_->add_comm(*comm);
    places_.emplace(comm.get(), open_.insert(open_.end(), comm));
  }

  [[gnu::cold]] void remove(const comm_pointer& comm) {
    std::unique_lock guard{lock_};
    if (const auto place = places_.extract(comm.get())) open_.erase(place.mapped());
    if (comm->health.failed()) note_lossy(*comm);
    if (has_known_failure(comm)) ++known_failures_;
    const bool last = open_.empty();
    if (last) await_delivery(*comm);
    if (control_) control_->remove_comm(comm);
    if (control_ && last) leave_job(*comm);
    const std::vector<unreceived_message> unreceived = take_unreceived();
    if (last) release_resources();
    guard.unlock();
    report_ignored_call(*comm, false);
    report(unreceived, false);
  }

  // The stop token aborts the communicators one by one, and each abort waits for its members' reports. So the first
  // announces them all, and they wait together.
  [[gnu::cold]] void announce_stop(std::string_view reason) {
    if (!control_ || has_stopped_.exchange(true)) return;
    const std::scoped_lock guard{lock_};
    for (const comm_pointer& comm : open_) {
      comm->health.aborted_by_program = true;
      control_->announce_failure(*comm, {comm->aborted_here(reason), comm->calls.finished()});
    }
  }

  // No warning is given for this communicator's unreceived messages. A shrink calls it, since it discards them.
  void expect_lost_messages(const comm_state& comm) {
    const std::scoped_lock guard{lock_};
    note_lossy(comm);
  }

  // How many communicators have ended with a failure that the program knew of.
  [[nodiscard]] unsigned known_failures() const { return known_failures_.load(std::memory_order_relaxed); }

  // Reports an async call that failed unseen, once no later call can throw its failure. A program that has seen an
  // error on another communicator since is recovering, and drops its pending calls on purpose: then only a mismatch
  // counts.
  void report_ignored_call(comm_state& comm, bool exiting) {
    const std::optional<ignored_call> call = comm.health.take_ignored();
    if (!call || comm.health.known_to_program()) return;
    std::unique_lock guard{lock_};
    const bool recovering = call->known_failures != known_failures_ || std::ranges::any_of(open_, has_known_failure);
    guard.unlock();
    if (!recovering || comm.health.failure().cause.code() == errc::mismatch)
      unhandled_reporter{config_, exiting}.ignored(comm, *call);
  }

  // Leaves the job for communicators that nobody has destroyed. It frees nothing, since other threads may be using
  // them. A rank that exits inside a collective does not announce it, so that the others take it for dead.
  [[gnu::cold]] void at_exit() noexcept override try {
    std::unique_lock guard{lock_, std::try_to_lock};
    if (!guard || open_.empty()) return;
    const std::list<comm_pointer> all = open_;
    const auto in_a_call = [](const comm_pointer& comm) { return comm->calls.in_a_call() && !comm->health.failed(); };
    std::vector<unreceived_message> unreceived;
    if (transport_.can_be_locked()) {
      await_delivery(*all.back());
      if (std::ranges::none_of(all, in_a_call)) unreceived = leave_all();
    }
    if (trace_) trace_->finish();
    guard.unlock();
    for (const comm_pointer& comm : all) report_ignored_call(*comm, true);
    report(unreceived, true);
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // This rank has not said that it leaves, so the others take it for dead and do not hang.
  }

 private:
  static bool has_known_failure(const comm_pointer& comm) {
    return comm->health.failed() && (comm->health.reported || comm->health.called_back);
  }

  // How long a rank that leaves waits for a gap in the network to end.
  [[nodiscard]] interval patience(const comm_state& last) const {
    return last.health.failed() ? comm_failure::grace_period : std::min<interval>(config_.liveness, 60s) + 2s;
  }

  // Closing a socket may discard data that a send has already reported as sent.
  void await_delivery(const comm_state& last) {
    std::size_t progress = 0;
    for (stopwatch stalled; !transport_.delivered() && stalled.elapsed() < patience(last);) {
      os::sleep_for(std::clamp<interval>(stalled.elapsed() / 8, 50us, 10ms));
      const std::size_t now = control_ && !last.health.failed() ? control_->ticks_with_progress() : 0;
      if (std::exchange(progress, now) != now) stalled = stopwatch{};
    }
  }

  void leave_job(const comm_state& last) {
    transport_.drain();  // a connection that the control thread still holds may have brought a message
    control_->leave(patience(last));
  }

  std::vector<unreceived_message> leave_all() {
    for (const comm_pointer& comm : open_) {
      if (control_) control_->announce_leaving(comm);
      const std::scoped_lock guard{transport_.lock};
      if (transport_.waiters == 0) transport_.cancel(comm->id);
    }
    if (control_) leave_job(*open_.back());
    return take_unreceived();
  }

  void release_resources() {
    if (const std::string problem = trace_ ? std::exchange(trace_, {})->finish() : ""; !problem.empty())
      config_.log(log_level::warning, text("the timeline in ", config_.trace.value, " is incomplete: ", problem));
    const std::scoped_lock guard{transport_.lock};
    transport_.remote.reset();
    transport_.wakeup.close();
  }

  void note_lossy(const comm_state& comm) {
    constexpr std::size_t max_remembered = 64;
    if (lossy_.size() == max_remembered) lossy_.erase(lossy_.begin());
    lossy_.push_back(comm.id);
  }

  // It leaves out the messages of communicators that have failed or were shrunk, which are expected to lose some.
  std::vector<unreceived_message> take_unreceived() {
    std::vector<unreceived_message> unreceived = transport_.take_unreceived(world_->rank);
    std::erase_if(unreceived, [&](const unreceived_message& message) {
      const std::uint64_t id = message.label.communicator;
      const auto failed = [&](const comm_pointer& comm) { return comm->id == id && comm->health.failed(); };
      return std::ranges::count(lossy_, id) != 0 || std::ranges::any_of(open_, failed);
    });
    return unreceived;
  }

  void report(const std::vector<unreceived_message>& unreceived, bool exiting) const {
    const unhandled_reporter reporter{config_, exiting};
    while (const std::optional<silent_mismatch> found = control_ ? control_->take_silent_mismatch() : std::nullopt)
      reporter.wrong_output(*found->comm, "a call that had returned was wrong", found->cause);
    for (const unreceived_message& message : unreceived) reporter.unreceived(*world_, message);
  }

  const settings& config_;
  const comm_pointer& world_;
  std::unique_ptr<timeline>& trace_;
  shared_transport& transport_;
  const std::unique_ptr<control_thread>& control_;

  std::mutex lock_;  // guards the next three, and is taken before the transport's lock and the control thread's
  std::list<comm_pointer> open_;
  std::unordered_map<const comm_state*, std::list<comm_pointer>::iterator> places_;
  std::vector<std::uint64_t> lossy_;  // the ids of the latest communicators that failed or were shrunk
  std::atomic<unsigned> known_failures_ = 0;
  std::atomic<bool> has_stopped_ = false;
};

}  // namespace rondo::detail
