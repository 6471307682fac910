// What a wait needs: its terms, and the questions that it asks when it grows long.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <rondo/control/monitor.hpp>

namespace rondo::detail {

struct terms {
  interval timeout;
  bool background = false;        // the waiter is a thread of the library's, and the user's wants the core
  const group* caller = nullptr;  // the communicator whose call sets this one up, and whose failure ends the wait
  const std::atomic<int>* awaited = nullptr;  // how many of the user's threads are waiting for the background

  [[nodiscard]] bool core_is_wanted() const {
    return background && (awaited == nullptr || awaited->load(std::memory_order_relaxed) == 0);
  }
};

struct watchman {
  const settings& chosen;
  group& members;
  monitor* control;  // null in a job of one
  bool crowded;
  terms allowed{chosen.timeout};

  // Only for a wait that is no part of a collective: what it asks, given how long it has lasted.
  std::function<void(interval)> own_questions{};

  [[gnu::cold]] void rule(const verdict& found) const {
    control != nullptr ? control->rule(members, found) : members.fail(found);
  }

  [[noreturn, gnu::cold]] void fail(const verdict& found) const {
    rule(found);
    throw error{members.state.ruling().cause};
  }

  // Returns whether there is such a function.
  [[gnu::cold]] bool run_on_idle() const {  // NOLINT(modernize-use-nodiscard)
    if (allowed.background || !chosen.given.on_idle) return false;
    chosen.given.on_idle();
    return true;
  }

  [[nodiscard]] const char* advice_on_lateness() const {
    return allowed.timeout == chosen.timeout ? "\nIf that rank is only slow, raise RONDO_TIMEOUT."
                                             : "\nIf that rank is only slow, give `within` a longer time.";
  }

  // A symptom seen on the data path, such as a closed socket or a wrong signature, seldom names the first cause. The
  // control threads get a moment to find that.
  [[gnu::cold]] void await_verdict(interval limit) const {
    if (control != nullptr) control->make_claim(members);
    for (const instant start = clock::now(); !members.state.failed() && clock::now() - start < limit;) {
      run_on_idle();
      os::sleep_for(500us);
    }
  }

  [[noreturn, gnu::cold, gnu::noinline]] void investigate(const error& symptom) const {
    await_verdict(2s);
    fail({symptom, members.calls.finished()});
  }

  [[nodiscard, gnu::cold]] error quarrel(int peer, std::string_view words) const {
    const int me = members.rank;
    return {errc::mismatch, words, peer == me ? std::vector{me} : std::vector{std::min(peer, me), std::max(peer, me)}};
  }

  [[noreturn, gnu::cold, gnu::noinline]] void dispute(int peer) const {
    investigate(quarrel(
        peer, text(members.name(members.rank), " and ", members.name(peer), " disagree on call ", members.calls.made(),
                   " or an earlier one\nEvery rank must make the same collective calls in the same order.")));
  }

  // In alltoallv.
  [[noreturn, gnu::cold]] void dispute_share(int peer, std::uint64_t sent, std::uint64_t expected) const {
    const std::uint64_t number = members.calls.made();
    fail({quarrel(peer,
                  text("ranks disagree on a share in call ", number, ", ", members.calls.recent(number, 1).at(0).words,
                       "\n  ", members.name(peer), " sends ", sent, " bytes\n  ", members.name(members.rank),
                       " expects ", expected, "\nEach input count must equal the receiver's output count.")),
          number - 1});
  }

  // With a `cause`, the peer may well be there, and the network at fault.
  [[noreturn, gnu::cold, gnu::noinline]] void miss(int peer, const char* cause) const {
    const auto still_there = [&] { return cause != nullptr && !control->has_left(members, peer); };
    still_there();  // which asks
    await_verdict(700ms);
    const bool there = still_there();
    const std::string advice =
        there ? text(": ", cause, "\nCheck the network between them, or try RONDO_TRANSPORT=shm+tcp.")
              : "\nIt has left or died; see its own output.";
    fail({{there ? errc::transport : errc::peer_lost,
           text(members.name(members.rank), " lost its connection to ", members.name(peer), advice),
           {peer}},
          members.calls.finished()});
  }
};

}  // namespace rondo::detail
