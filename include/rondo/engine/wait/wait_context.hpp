// What every wait in a call needs: its communicator, its timeout, and the ways in which it can fail that communicator.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <optional>
#include <rondo/control/control_thread.hpp>

namespace rondo::detail {

struct wait_options {
  interval timeout;
  bool background = false;             // a progress thread is waiting, and should leave the core to the program
  const comm_state* caller = nullptr;  // in set-up, the communicator whose call this is; its failure ends the wait
  const std::atomic<int>* awaited = nullptr;  // how many of the user's threads are waiting for the progress thread

  [[nodiscard]] bool core_is_wanted() const {
    return background && (awaited == nullptr || awaited->load(std::memory_order_relaxed) == 0);
  }
};

struct wait_context {
  const settings& config;
  comm_state& comm;
  control_thread* control;  // null in a job of one
  bool oversubscribed;      // the host has more ranks than cores
  wait_options options{config.timeout};

  // Set for a wait that is not part of a collective. It runs before each sleep, in place of `collective_stall`, and
  // gets the time that has passed without progress.
  std::function<void(interval)> on_stall{};

  [[nodiscard]] std::uint64_t call_number() const {
    return on_stall ? comm_failure::unknown : comm.calls.current().number;
  }

  // For `backoff::next`. `awaits_lost_rank` runs only after a failure.
  [[nodiscard, gnu::always_inline]] bool is_futile(auto awaits_lost_rank) const {
    return comm.health.failed() && (comm.health.was_given_up(call_number()) || awaits_lost_rank());
  }

  // Fails the communicator on all its members.
  [[gnu::cold]] void declare_failure(const comm_failure& found) const {
    if (control != nullptr) {
      control->declare_failure(comm, found);
    } else {
      comm.fail(found);
    }
  }

  // The same, and throws the communicator's failure, which may be an earlier one than `found`.
  [[noreturn, gnu::cold]] void fail(const comm_failure& found) const {
    declare_failure(found);
    throw error{comm.health.failure().cause};
  }

  // Runs the user's `on_idle`, and returns whether it has. A progress thread never does.
  [[gnu::cold]] bool run_on_idle() const {  // NOLINT(modernize-use-nodiscard)
    if (options.background || !config.user_options.on_idle) return false;
    config.user_options.on_idle();
    return true;
  }

  // Asks all ranks who holds up call `number`. Returns nullopt until they have had time to answer.
  [[nodiscard]] std::optional<straggler_query> query_stragglers(std::uint64_t number, interval waited) const {
    straggler_query query = control->query_stragglers(comm, number, std::min(waited, options.timeout) / 2);
    if (clock::now() - query.started < straggler_query::time_to_answer) return std::nullopt;
    return query;
  }

  // Whether a member is known to have left. It also asks that member, so a later answer may differ.
  [[nodiscard]] bool probe_left(int peer) const { return control->probe(comm.in_job(peer), &comm).has_left(); }

  [[nodiscard]] const char* advice_on_lateness() const {
    const bool is_programs = options.timeout != config.timeout || config.user_options.timeout;
    return is_programs ? "\nIf that rank is only slow, raise the timeout that the program sets."
                       : "\nIf that rank is only slow, raise RONDO_TIMEOUT.";
  }

  // A symptom on the data path, such as a closed socket or a wrong signature, seldom names the root cause. This gives
  // the control threads some time to find that, and to fail the communicator with it.
  [[gnu::cold]] void await_root_cause(interval limit) const {
    if (control != nullptr) control->announce_calls(comm);
    for (const stopwatch waited; !comm.health.failed() && waited.elapsed() < limit;) {
      run_on_idle();
      os::sleep_for(500us);
    }
  }

  // Throws the symptom itself only if they find nothing.
  [[noreturn, gnu::cold, gnu::noinline]] void throw_root_cause(const error& symptom) const {
    await_root_cause(2s);
    fail({symptom, comm.calls.finished()});
  }

  [[nodiscard, gnu::cold]] error mismatch_error(int peer, std::string_view message) const {
    const int me = comm.rank;
    return {errc::mismatch, message,
            peer == me ? std::vector{me} : std::vector{std::min(peer, me), std::max(peer, me)}};
  }

  // For a peer whose call signature differs from this rank's.
  [[noreturn, gnu::cold, gnu::noinline]] void throw_mismatch(int peer) const {
    throw_root_cause(mismatch_error(
        peer, text(comm.name(comm.rank), " and ", comm.name(peer), " disagree on call ", comm.calls.made(),
                   " or an earlier one\nEvery rank must make the same collective calls in the same order.")));
  }

  // For a pairwise call in which a peer sends another number of bytes than this rank expects.
  [[noreturn, gnu::cold]] void throw_count_mismatch(int peer, std::uint64_t sent, std::uint64_t expected) const {
    const std::uint64_t number = comm.calls.made();
    fail({mismatch_error(peer, text("ranks disagree on a share in call ", number, ", ",
                                    comm.calls.recent(number, 1).at(0).description, "\n  ", comm.name(peer), " sends ",
                                    sent, " bytes\n  ", comm.name(comm.rank), " expects ", expected,
                                    "\nEach input count must equal the receiver's output count.")),
          number - 1});
  }

  // For a broken connection. If the transport gives a `cause`, the peer may well be alive, and the network at fault.
  [[noreturn, gnu::cold, gnu::noinline]] void throw_peer_lost(int peer, const char* cause) const {
    if (cause != nullptr) control->probe(comm.in_job(peer), &comm);  // the answer arrives during the wait
    await_root_cause(700ms);
    const bool network_at_fault = cause != nullptr && !probe_left(peer);
    const std::string advice =
        network_at_fault ? text(": ", cause, "\nCheck the network between them, or try RONDO_TRANSPORT=shm+tcp.")
                         : "\nIt has left or died; see its own output.";
    fail({{network_at_fault ? errc::transport : errc::peer_lost,
           text(comm.name(comm.rank), " lost its connection to ", comm.name(peer), advice),
           {peer}},
          comm.calls.finished()});
  }
};

}  // namespace rondo::detail
