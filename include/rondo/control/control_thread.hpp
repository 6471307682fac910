// The control thread, and the lock behind which calling threads talk to it. One serves all of a job's communicators.
// It sleeps in poll, and is not on the path of any call that goes well.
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
  // It rings `alert` after a verdict or a new connection.
  [[gnu::cold]] control_thread(const settings& config, wire::peer_table ranks, std::vector<os::descriptor> listeners,
                               os::notifier& alert)
      : config_{config},
        ranks_{std::move(ranks)},
        alert_{alert},
        office_{ranks_, std::move(listeners), config.liveness} {}

  // The thread runs `chore` every tick, without the lock.
  [[gnu::cold]] void start(std::function<void()> chore) {
    chore_ = std::move(chore);
    for (std::size_t hop = 0; hop < office_.links.hops(); ++hop)
      office_.lines.dial(mesh::errand(ranks_.rank(), office_.links.ahead(hop).rank, hop));
    tell([&] { serving_ = true; });
    thread_.start([this] { serve(); });
  }

  [[nodiscard]] const wire::peer_table& ranks() const { return ranks_; }

  [[nodiscard]] interval connect_timeout() const { return office_.lines.patience; }

  // Goes up with each new connection, so that a polling transport need not take the lock.
  [[nodiscard]] std::size_t connections_made() const { return connections_made_.load(std::memory_order_acquire); }

  [[gnu::cold]] void dial(wire::connection_key about) {
    tell([&] { office_.lines.dial(about); });
  }
  [[gnu::cold]] wire::connection take(wire::purpose why, std::optional<std::uint64_t> ticket = {}) {
    const std::scoped_lock guard{lock_};
    return office_.lines.take(why, ticket);
  }

  [[gnu::cold]] void add_comm(comm_state& members) {
    tell([&] { office_.registry.add_comm(members); });
  }
  [[gnu::cold]] void remove_comm(const std::shared_ptr<comm_state>& members) {
    tell([&] { office_.registry.remove_comm(members); });
  }

  // As withdraw, for a communicator that another thread may still use.
  [[gnu::cold]] void announce_leaving(const std::shared_ptr<comm_state>& members) {
    tell([&] { office_.registry.announce_leaving(members); });
  }

  [[gnu::cold]] std::optional<silent_mismatch> take_silent_mismatch() {
    const std::scoped_lock guard{lock_};
    return office_.registry.final_calls.take_mismatch();
  }

  // Returns once the communicator has failed, by this verdict or by one that goes before it.
  [[gnu::cold]] void declare_failure(comm_state& members, const comm_failure& found) {
    bool heard = false;
    tell([&] {
      comm_monitor* const d = office_.registry.find(members.id);
      heard = d != nullptr && serving_;
      if (d != nullptr) d->declare_failure(found);
    });
    for (const instant limit = clock::now() + 1s; heard && !members.health.failed() && clock::now() < limit;)
      os::sleep_for(1ms);
    members.fail(found);
  }

  // Lets a calling thread see or change a census.
  [[gnu::cold]] void attend(const comm_state& members, std::uint64_t round,
                            const std::function<void(agreement_round&)>& action) {
    const std::scoped_lock guard{lock_};
    action(office_.agreements.open(members, round));
    if (office_.agreements.review()) thread_.wake();
  }

  // It is a casualty, or has been found gone. This asks nothing.
  [[gnu::cold]] bool has_departed(int job_rank) {
    const std::scoped_lock guard{lock_};
    return office_.losses.knows_of(job_rank) || office_.contacts.gone(job_rank);
  }

  // The rest are for a communicator that is inside a call, and so enrolled.
  [[gnu::cold]] void announce_calls(const comm_state& members) {
    tell([&] { office_.registry.find(members.id)->announce_calls(false); });
  }
  [[gnu::cold]] straggler_query query_stragglers(const comm_state& members, std::uint64_t number, interval lately) {
    const std::scoped_lock guard{lock_};
    return office_.registry.find(members.id)->query_stragglers(number, lately);
  }

  // As far as is known. It asks, so the next answer is better.
  [[gnu::cold]] bool has_left(const comm_state& members, int rank) {
    const int peer = members.in_job(rank);
    const std::scoped_lock guard{lock_};
    office_.contacts.ask_after(members, peer);
    thread_.wake();
    return office_.contacts.gone(peer) || std::ranges::count(office_.registry.find(members.id)->left, peer) != 0;
  }

  // Likewise, whatever the communicator.
  [[gnu::cold]] bool probe_departed(int job_rank) {
    const std::scoped_lock guard{lock_};
    office_.contacts.ask_after(job_rank);
    thread_.wake();
    return office_.losses.knows_of(job_rank) || office_.contacts.gone(job_rank);
  }

  // About a member that is gone with no word of its last call.
  [[gnu::cold]] std::optional<error> find_missing(const comm_state& members) {
    const std::scoped_lock guard{lock_};
    if (office_.registry.find(members.id)->anyone_took_leave()) return std::nullopt;
    for (const extra_links::absence& one : office_.contacts.absences())
      if (const int rank = members.find(one.rank); rank >= 0)
        return error{one.unanswered ? errc::unreachable : errc::peer_lost,
                     members.name(rank) + (one.unanswered ? " does not answer; it is frozen or cut off"
                                                          : " has left the job or died; see its own output"),
                     {rank}};
    return std::nullopt;
  }

  // Unless `done`, sleeps until the control thread has news or a moment has passed. `also` is worth waking for.
  [[gnu::cold]] bool doze(const std::function<bool()>& done, const os::descriptor& also = {}) const {
    const os::notifier::waiter ear{alert_};
    if (done()) return true;
    if (config_.user_options.on_idle) config_.user_options.on_idle();
    os::poll_set set;
    os::watch(set, also);
    ear.sleep(std::move(set), config_.user_options.on_idle ? 1ms : 50ms);
    return false;
  }

  // For steps of set-up in which every rank is known to be taking part. It outlasts a dial, whose failure names a rank.
  [[gnu::cold]] void await(const comm_state& caller, const std::function<bool()>& done,
                           const os::descriptor& also = {}) const {
    wait_deadline deadline{config_, std::max(config_.timeout, connect_timeout()) + 2s};
    const auto diagnose = [&](interval waited) {
      return stall_report{.timeout = {errc::bootstrap, text(caller.name(caller.rank), " waited ", to_string(waited),
                                                            " for its peers to connect")}};
    };
    std::optional<instant> noticed;
    while (!doze(done, also)) {
      caller.health.throw_if_hopeless(caller.calls.made(), noticed);
      if (const std::optional<error> timeout = deadline.check(diagnose)) throw error{*timeout};
    }
  }

  // To the rank 2^hop ahead. False until the link to it is open.
  [[gnu::cold]] bool send_parcel(std::size_t hop, const std::string& parcel) {
    bool open = false;
    tell([&] {
      open = office_.links.ahead(hop).line.open();
      if (open) office_.links.send_parcel(hop, parcel);
    });
    return open;
  }

  // From the rank 2^hop behind. False until it has come.
  [[gnu::cold]] bool take_parcel(std::size_t hop, std::string& parcel) {
    const std::scoped_lock guard{lock_};
    std::vector<std::string>& parcels = office_.links.behind(hop).parcels;
    if (parcels.empty()) return false;
    parcel = std::move(parcels.front());
    parcels.erase(parcels.begin());
    return true;
  }

  // Tells the others that this is no death. Afterwards there is no thread and no socket, and nothing is sent.
  [[gnu::cold]] void leave() {
    std::unique_lock guard{lock_};
    const instant claims_due = office_.registry.final_calls.relayed_claims_due();
    guard.unlock();
    while (clock::now() < claims_due) os::sleep_for(1ms);
    thread_.stop();
    guard.lock();
    serving_ = false;
    office_.links.say_goodbye();
    for (const instant limit = clock::now() + 250ms; !office_.links.delivered() && clock::now() < limit;)
      os::sleep_for(500us);
    // Two neighbours that leave together each read after their own claim has arrived, so one finds the other's.
    office_.read_last_claims();
    office_.links.close();
    office_.lines.close();
  }

 private:
  // What cannot be written at once is left to the thread.
  void tell(auto action) {
    const std::scoped_lock guard{lock_};
    action();
    thread_.wake();
  }

  [[gnu::cold]] void serve() {
    const interval tick = std::min(wire::dialer::stagger, office_.links.pulse());
    instant last = clock::now();
    instant next_chore = last + tick;

    os::poll_set set;
    bool hurried = false;
    do {
      try {
        // Time that this rank spent frozen is not held against its neighbours.
        const instant now = clock::now();
        hurried = advance(std::min(now - std::exchange(last, now), 2 * tick), set);
        if (now >= next_chore) {
          next_chore = now + (tick / 2);
          chore_();
        }
      } catch (const std::exception& problem) {
        fail_everything(problem);
        set.clear();
      }
    } while (thread_.sleep(set, hurried ? std::min(tick, comm_monitor::deliberation / 10) : tick));
  }

  [[gnu::cold]] void fail_everything(const std::exception& problem) {
    const auto* const known = dynamic_cast<const error*>(&problem);
    const std::scoped_lock guard{lock_};
    office_.registry.blame_rank(
        ranks_.rank(), known != nullptr ? known->code() : errc::aborted,
        text(ranks_.name(ranks_.rank()), " failed: ", known != nullptr ? known->message() : problem.what()));
    office_.registry.commit_failure();
    alert_.notify_all();
  }

  // Returns whether a verdict is about to fall.
  [[gnu::cold]] bool advance(interval elapsed, os::poll_set& set) {
    const std::scoped_lock guard{lock_};
    const bool noteworthy = office_.advance(elapsed);
    connections_made_.store(office_.connections_made, std::memory_order_release);
    if (noteworthy) alert_.notify_all();
    set.clear();
    office_.lines.watch(set);
    office_.links.watch(set);
    return office_.registry.deliberates();
  }

  const settings& config_;
  wire::peer_table ranks_;
  os::notifier& alert_;
  std::function<void()> chore_;
  std::atomic<std::size_t> connections_made_ = 0;

  std::mutex lock_;  // guards all below
  control_state office_;
  bool serving_ = false;

  os::service_thread thread_;  // last, so that it stops first
};

}  // namespace rondo::detail
