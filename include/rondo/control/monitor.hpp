// The control thread, and the lock behind which calling threads talk to it. One serves all of a job's communicators.
// It sleeps in poll, and is not on the path of any call that goes well.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <rondo/control/referee.hpp>
#include <rondo/control/switchboard.hpp>
#include <rondo/core/settings.hpp>
#include <rondo/os/alarm.hpp>
#include <rondo/os/thread.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class monitor {
 public:
  // It rings `alert` after a verdict or a new connection.
  [[gnu::cold]] monitor(const settings& chosen, wire::roster ranks, std::vector<os::descriptor> listeners,
                        os::alarm& alert)
      : chosen_{chosen},
        ranks_{std::move(ranks)},
        alert_{alert},
        switchboard_{ranks_, std::move(listeners), std::max<interval>(chosen.liveness, 5s)},
        mesh_{ranks_},
        contacts_{ranks_.rank(), mesh_, switchboard_},
        referee_{ranks_, mesh_, contacts_, chosen.liveness} {}

  // The thread runs `chore` every tick, without the lock.
  [[gnu::cold]] void start(std::function<void()> chore) {
    chore_ = std::move(chore);
    for (std::size_t hop = 0; hop < mesh_.hops(); ++hop)
      switchboard_.dial(mesh::errand(ranks_.rank(), mesh_.ahead(hop).rank, hop));
    thread_.start([this] { serve(); });
  }

  [[nodiscard]] const wire::roster& ranks() const { return ranks_; }

  // Goes up with each new connection, so that a polling transport need not take the lock.
  [[nodiscard]] std::size_t connections_made() const { return connections_made_.load(std::memory_order_acquire); }

  [[gnu::cold]] void dial(wire::errand about) {
    tell([&] { switchboard_.dial(about); });
  }
  [[gnu::cold]] wire::connection take(wire::purpose why, std::optional<std::uint64_t> ticket = {}) {
    const std::scoped_lock guard{lock_};
    return switchboard_.take(why, ticket);
  }

  [[gnu::cold]] void enrol(group& members) {
    tell([&] { referee_.enrol(members); });
  }
  [[gnu::cold]] void withdraw(const group& members) {
    tell([&] { referee_.withdraw(members); });
  }

  [[gnu::cold]] void rule(const group& members, const verdict& found) {
    tell([&] {
      if (docket* const d = referee_.find(members.id)) d->rule(found);
    });
  }

  // The rest are for a communicator that is inside a call, and so enrolled.
  [[gnu::cold]] void make_claim(const group& members) {
    tell([&] { referee_.find(members.id)->make_claim(false); });
  }
  [[gnu::cold]] roll_call call_roll(const group& members, std::uint64_t number, interval lately) {
    const std::scoped_lock guard{lock_};
    return referee_.find(members.id)->call_roll(number, lately);
  }

  // As far as is known. It asks, so the next answer is better.
  [[gnu::cold]] bool has_left(const group& members, int rank) {
    const int peer = members.in_job(rank);
    const std::scoped_lock guard{lock_};
    contacts_.ask_after(members, peer);
    thread_.wake();
    return contacts_.gone(peer) || std::ranges::count(referee_.find(members.id)->left, peer) != 0;
  }

  // Likewise, whatever the communicator.
  [[gnu::cold]] bool is_gone(int job_rank) {
    const std::scoped_lock guard{lock_};
    contacts_.ask_after(job_rank);
    thread_.wake();
    return contacts_.gone(job_rank);
  }

  // A member that is gone with no word of its last call, or -1.
  [[gnu::cold]] int find_missing(const group& members) {
    const std::scoped_lock guard{lock_};
    return referee_.find(members.id)->anyone_took_leave() ? -1 : contacts_.first_gone(members);
  }

  // For steps of set-up in which every rank is known to be taking part. `also` is worth waking for.
  [[gnu::cold]] void await(const group& caller, const std::function<bool()>& done,
                           const os::descriptor& also = {}) const {
    std::optional<instant> noticed;
    for (const instant start = clock::now();;) {
      const os::alarm::listener ear{alert_};
      if (done()) return;
      caller.state.throw_if_hopeless(caller.calls.made(), noticed);
      if (clock::now() - start > std::max(chosen_.timeout, chosen_.liveness))
        fail(errc::bootstrap, caller.name(caller.rank), " waited ", spell(clock::now() - start),
             " for its peers to connect");
      if (chosen_.given.on_idle) chosen_.given.on_idle();
      os::poll_set set;
      os::watch(set, also);
      ear.sleep(std::move(set), chosen_.given.on_idle ? 1ms : 50ms);
    }
  }

  // Bruck's algorithm along the mesh, for the rounds of start-up that follow the launcher's one.
  [[gnu::cold]] std::vector<std::string> allgather(const group& job, std::string_view mine) {
    const auto size = static_cast<std::size_t>(ranks_.size());
    std::vector<std::string> behind{std::string{mine}};  // entry i is from the rank i behind this one
    for (std::size_t hop = 0; behind.size() < size; ++hop) {
      await(job, [&] {
        const std::scoped_lock guard{lock_};
        return mesh_.ahead(hop).line.open();
      });
      const auto wanted = static_cast<std::ptrdiff_t>(std::min(behind.size(), size - behind.size()));
      tell([&] { mesh_.send_parcel(hop, wire::pack_list(std::vector(behind.begin(), behind.begin() + wanted))); });
      std::string parcel;
      await(job, [&] {
        const std::scoped_lock guard{lock_};
        std::vector<std::string>& parcels = mesh_.behind(hop).parcels;
        if (parcels.empty()) return false;
        parcel = std::move(parcels.front());
        parcels.erase(parcels.begin());
        return true;
      });
      const std::vector<std::string> more = wire::reader{parcel}.strings();
      if (std::ssize(more) != wanted) wire::reader::malformed();
      behind.insert(behind.end(), more.begin(), more.end());
    }
    std::vector<std::string> by_rank(size);
    for (std::size_t i = 0; i < size; ++i)
      by_rank[(static_cast<std::size_t>(ranks_.rank()) + size - i) % size] = std::move(behind[i]);
    return by_rank;
  }

  // Tells the others that this is no death. Afterwards there is no thread and no socket, and nothing is sent.
  [[gnu::cold]] void leave() {
    thread_.stop();
    const std::scoped_lock guard{lock_};

    mesh_.say_goodbye();
    for (const instant limit = clock::now() + 250ms; !mesh_.delivered() && clock::now() < limit;) os::sleep_for(500us);
    mesh_.close();
    switchboard_.close();
  }

 private:
  // What cannot be written at once is left to the thread.
  void tell(auto action) {
    const std::scoped_lock guard{lock_};
    action();
    thread_.wake();
  }

  [[gnu::cold]] void serve() {
    const interval tick = std::min(wire::dialer::stagger, mesh_.pulse());
    instant last = clock::now();
    instant next_chore = last + tick;

    os::poll_set set;
    do {
      try {
        // Time that this rank spent frozen is not held against its neighbours.
        const instant now = clock::now();
        advance(std::min(now - std::exchange(last, now), 2 * tick), set);
        if (now >= next_chore) {
          next_chore = now + (tick / 2);
          chore_();
        }
      } catch (const std::exception& problem) {
        fail_everything(problem);
        set.clear();
      }
    } while (thread_.sleep(set, tick));
  }

  [[gnu::cold]] void fail_everything(const std::exception& problem) {
    const auto* const known = dynamic_cast<const error*>(&problem);
    const std::scoped_lock guard{lock_};
    referee_.rule_against(
        ranks_.rank(), known != nullptr ? known->code() : errc::aborted,
        text(ranks_.name(ranks_.rank()), " failed: ", known != nullptr ? known->message() : problem.what()));
    alert_.ring();
  }

  [[gnu::cold]] void advance(interval elapsed, os::poll_set& set) {
    const std::scoped_lock guard{lock_};
    const std::size_t fresh = switchboard_.advance(failed_calls_);
    connections_made_.fetch_add(fresh, std::memory_order_release);
    while (wire::connection made = switchboard_.take(wire::purpose::control)) mesh_.adopt(std::move(made));
    const std::size_t failed = referee_.failures();
    const bool parcel_came =
        mesh_.advance(elapsed, [this](int from, std::string_view news) { referee_.hear(from, news); });
    referee_.review();
    review_failed_calls(elapsed);
    if (fresh != 0 || parcel_came || referee_.failures() != failed) alert_.ring();
    set.clear();
    switchboard_.watch(set);
    mesh_.watch(set);
  }

  // A peer that does not answer has usually died or left, and word of that is the better verdict.
  [[gnu::cold]] void review_failed_calls(interval elapsed) {
    failed_for_ = failed_calls_.empty() ? interval{} : failed_for_ + elapsed;
    for (const auto& [about, cause] : failed_calls_) {
      if (mesh::is_extra(about)) {
        contacts_.note_gone(about.peer);
      } else if (failed_for_ >= verdict::grace && !about.is_knock()) {
        referee_.rule_against(about.peer, contacts_.gone(about.peer) ? errc::peer_lost : cause.code(), cause.message());
      }
    }
    if (failed_for_ >= verdict::grace) failed_calls_.clear();
  }

  const settings& chosen_;
  wire::roster ranks_;
  os::alarm& alert_;
  std::function<void()> chore_;
  std::atomic<std::size_t> connections_made_ = 0;

  std::mutex lock_;  // guards all below
  switchboard switchboard_;
  mesh mesh_;
  outreach contacts_;
  referee referee_;
  std::list<switchboard::failure> failed_calls_;
  interval failed_for_{};

  os::service_thread thread_;  // last, so that it stops first
};

}  // namespace rondo::detail
