// What a wait needs: its terms, and the questions that it asks when it grows long.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <optional>
#include <rondo/control/control_thread.hpp>

namespace rondo::detail {

struct wait_options {
  interval timeout;
  bool background = false;             // the waiter is a thread of the library's, and the user's wants the core
  const comm_state* caller = nullptr;  // the communicator whose call sets this one up, and whose failure ends the wait
  const std::atomic<int>* awaited = nullptr;  // how many of the user's threads are waiting for the background

  [[nodiscard]] bool core_is_wanted() const {
    return background && (awaited == nullptr || awaited->load(std::memory_order_relaxed) == 0);
  }
};

struct wait_context {
  const settings& config;
  comm_state& comm;
  control_thread* control;  // null in a job of one
  bool oversubscribed;
  wait_options options{config.timeout};

  // Only for a wait that is no part of a collective: what it asks, given how long it has lasted.
  std::function<void(interval)> on_stall{};

  [[gnu::cold]] void declare_failure(const comm_failure& found) const {
    control != nullptr ? control->declare_failure(comm, found) : comm.fail(found);
  }

  [[noreturn, gnu::cold]] void fail(const comm_failure& found) const {
    declare_failure(found);
    throw error{comm.health.failure().cause};
  }

  // Returns whether there is such a function.
  [[gnu::cold]] bool run_on_idle() const {  // NOLINT(modernize-use-nodiscard)
    if (options.background || !config.user_options.on_idle) return false;
    config.user_options.on_idle();
    return true;
  }

  // Asks all ranks who holds up call `number`. Returns nullopt until they have had time to answer.
  [[nodiscard, gnu::cold]] std::optional<straggler_query> query_stragglers(std::uint64_t number,
                                                                           interval waited) const {
    straggler_query query = control->query_stragglers(comm, number, std::min(waited, options.timeout) / 2);
    if (clock::now() - query.started < straggler_query::time_to_answer) return std::nullopt;
    return query;
  }

  // Whether a member is known to have left. It also asks that member, so a later answer may differ.
  [[nodiscard, gnu::cold]] bool probe_left(int peer) const {
    return control->probe(comm.in_job(peer), &comm).has_left();
  }

  [[nodiscard]] const char* advice_on_lateness() const {
    return options.timeout == config.timeout ? "\nIf that rank is only slow, raise RONDO_TIMEOUT."
                                             : "\nIf that rank is only slow, give `within` a longer time.";
  }

  // A symptom seen on the data path, such as a closed socket or a wrong signature, seldom names the first cause. The
  // control threads get a moment to find that.
  [[gnu::cold]] void await_root_cause(interval limit) const {
    if (control != nullptr) control->announce_calls(comm);
    for (const instant start = clock::now(); !comm.health.failed() && clock::now() - start < limit;) {
      run_on_idle();
      os::sleep_for(500us);
    }
  }

  [[noreturn, gnu::cold, gnu::noinline]] void throw_root_cause(const error& symptom) const {
    await_root_cause(2s);
    fail({symptom, comm.calls.finished()});
  }

  [[nodiscard, gnu::cold]] error mismatch_error(int peer, std::string_view message) const {
    const int me = comm.rank;
    return {errc::mismatch, message,
            peer == me ? std::vector{me} : std::vector{std::min(peer, me), std::max(peer, me)}};
  }

  [[noreturn, gnu::cold, gnu::noinline]] void throw_mismatch(int peer) const {
    throw_root_cause(mismatch_error(
        peer, text(comm.name(comm.rank), " and ", comm.name(peer), " disagree on call ", comm.calls.made(),
                   " or an earlier one\nEvery rank must make the same collective calls in the same order.")));
  }

  // In alltoallv.
  [[noreturn, gnu::cold]] void throw_count_mismatch(int peer, std::uint64_t sent, std::uint64_t expected) const {
    const std::uint64_t number = comm.calls.made();
    fail({mismatch_error(peer, text("ranks disagree on a share in call ", number, ", ",
                                    comm.calls.recent(number, 1).at(0).description, "\n  ", comm.name(peer), " sends ",
                                    sent, " bytes\n  ", comm.name(comm.rank), " expects ", expected,
                                    "\nEach input count must equal the receiver's output count.")),
          number - 1});
  }

  // With a `cause`, the peer may well be there, and the network at fault.
  [[noreturn, gnu::cold, gnu::noinline]] void throw_peer_lost(int peer, const char* cause) const {
    const auto still_there = [&] { return cause != nullptr && !probe_left(peer); };
    still_there();  // which asks
    await_root_cause(700ms);
    const bool there = still_there();
    const std::string advice =
        there ? text(": ", cause, "\nCheck the network between them, or try RONDO_TRANSPORT=shm+tcp.")
              : "\nIt has left or died; see its own output.";
    fail({{there ? errc::transport : errc::peer_lost,
           text(comm.name(comm.rank), " lost its connection to ", comm.name(peer), advice),
           {peer}},
          comm.calls.finished()});
  }
};

}  // namespace rondo::detail
