// Makes a communicator of another's survivors, as ULFM's MPI_Comm_shrink does.
//
// One agreement finds the survivors, and they set a communicator up. A second agreement, on the new communicator, tells
// whether all have managed. If that one excludes anybody, the remaining ranks try again. So all survivors return the
// same communicator, whenever a rank is lost.
#pragma once

#include <algorithm>
#include <exception>
#include <memory>
#include <optional>
#include <rondo/control/agreement/agreement_wait.hpp>
#include <rondo/engine/comm/islands.hpp>
#include <rondo/engine/comm/setup_scope.hpp>
#include <vector>

namespace rondo::detail {

// The id has its top bit set, which no split's has.
inline std::shared_ptr<comm_state> state_of_survivors(const job_context& job, const agreement_wait& old,
                                                      const agreement& decision) {
  std::vector<int> job_ranks = decision.with(0, agreement::excluded);
  const auto rank = static_cast<int>(std::ranges::find(job_ranks, old.members().rank) - job_ranks.begin());
  std::uint64_t id = old.name();
  for (int& member : job_ranks) {
    id = hash_combine(id, static_cast<unsigned>(member));
    member = old.members().in_job(member);
  }
  return std::make_shared<comm_state>(job.peers(), id | (std::uint64_t{1} << 63), std::move(job_ranks), rank,
                                      old.name());
}

// The error that the program is answering with this shrink. An abort does not count: it is some rank's own decision, or
// follows from another error.
inline std::optional<error> reason_to_shrink(const comm_impl& old) {
  const comm_health& health = old.state()->health;
  if (health.aborted_by_program) return std::nullopt;
  if (health.failed() && health.failure().cause.code() != errc::aborted) return health.failure().cause;
  try {
    if (const std::exception_ptr handled = std::current_exception()) std::rethrow_exception(handled);
  } catch (const error& problem) {
    if (problem.code() != errc::aborted) return problem;
  } catch (...) {  // NOLINT(bugprone-empty-catch): the exception is not rondo's
  }
  if (const auto& refusal = old.last_refusal()) return refusal->cause;
  return std::nullopt;
}

// Ends a recovery loop that would otherwise run for ever. A shrink is futile if it loses no rank and the program has
// got no further than last time. A mistake of the program's recurs at the same call. Other errors may do so too while
// the program advances, as a stall in each epoch does, so they count only if no call or message has succeeded at all.
inline void throw_if_futile(const comm_impl& old, comm_impl& fresh, const std::optional<error>& reason) {
  constexpr int max_futile_shrinks = 4;
  if (!reason || fresh.size() != old.size()) return;
  const bool mistake = reason->code() == errc::mismatch || reason->code() == errc::invalid_argument;
  const statistics done = old.state()->calls.totals();
  if (!mistake && (fresh.parent.last_common_call != 0 || done.messages != 0)) return;

  // A refusal can cut earlier async calls short anywhere, so its position is the number of calls made, not finished.
  std::uint64_t calls = fresh.parent.last_common_call;
  if (const auto& refusal = old.last_refusal(); reason->code() == errc::invalid_argument)
    calls = refusal ? refusal->calls_made : 0;
  fresh.parent.place_of_error = hash_combine(calls, done.messages);
  const bool as_before = fresh.parent.place_of_error == old.parent.place_of_error;
  fresh.parent.futile_shrinks = as_before ? old.parent.futile_shrinks + 1 : 1;
  if (fresh.parent.futile_shrinks <= max_futile_shrinks) return;
  throw error{reason->code(),
              text("shrinking cannot cure this error, which has come ", fresh.parent.futile_shrinks,
                   " times in a row at the same call with no rank lost: ", reason->message()),
              reason->ranks()};
}

// If this rank found a path broken only after its other end had, that would fail the new communicator too, however soon
// the path was mended.
inline void accept_blame_of_path(const comm_impl& old) {
  if (!old.state()->health.failed()) return;
  const error& cause = old.state()->health.failure().cause;
  if (cause.code() != errc::transport || std::ranges::count(cause.ranks(), old.rank()) == 0) return;
  for (const int end : cause.ranks())
    if (end != old.rank()) old.job()->control->accept_blame_of_path(old.state()->in_job(end));
}

// Throws if a path from this rank to another survivor is still broken. The transport has never stopped trying it, so
// a path that has just been mended needs only a moment.
inline void require_working_paths(const comm_impl& fresh) {
  control_thread* const control = fresh.job()->control.get();
  const interval limit = std::min<interval>(fresh.job()->config.timeout / 2, 3s);
  for (const stopwatch waited; control != nullptr; os::sleep_for(1ms)) {
    const std::optional<error> broken = control->find_broken_path(*fresh.state());
    if (!broken) return;
    if (waited.elapsed() >= limit)
      throw error{broken->code(), text("shrinking cannot cure this error: ", broken->message()), broken->ranks()};
    fresh.waiter().run_on_idle();
  }
}

// Runs `action`, and returns false if it ended in a failure of `comm`. Any other exception passes.
bool succeeds(const comm_impl& comm, auto action) {
  try {
    action();
    return true;
  } catch (const error&) {
    if (!comm.state()->health.failed()) throw;
    return false;
  }
}

inline std::unique_ptr<comm_impl> shrink_comm(comm_impl& old, std::source_location where) {
  const std::shared_ptr<job_context>& job = old.job();
  old.drain_async();

  // The program must first hear of a failed call on a stream, or the stream's later work would read that call's output.
  if (old.device && old.aborts() == 0 && old.device->has_unreported_failure()) old.check();
  const std::uint64_t finished = old.state()->calls.finished();
  const auto throw_if_aborted = [&, aborts = old.aborts()] {
    if (job->config.user_options.stop.stop_requested() || old.aborts() != aborts)
      blame(old.rank(), errc::aborted, old.state()->name(old.rank()), " was aborted during shrink");
  };

  // While nothing has failed this is a collective like any other, so a rank that makes a different call is detected.
  succeeds(old, [&] {
    old.perform({.kind = collective::shrink}, where, 0, [&] { old.dispatch_internal<collective::barrier>({}); });
  });
  if (job->config.user_options.stop.stop_requested()) throw_if_aborted();
  const std::optional<error> reason = reason_to_shrink(old);
  accept_blame_of_path(old);

  const setup_scope shown{old, "shrink"};
  auto vote = std::make_unique<agreement_wait>(job->config, job->control.get(), old.state());
  if (old.may_be_replaced)
    blame(old.rank(), errc::unreachable, old.state()->name(old.rank()),
          " cannot shrink, because it has lost touch with the others in the middle of grow",
          "\nThey may go on without it. It can come back as a newcomer.");
  agreement decision = vote->decide(finished, false, throw_if_aborted);
  std::unique_ptr<comm_impl> fresh;
  do {
    auto next = std::make_unique<comm_impl>(job, state_of_survivors(*job, *vote, decision));
    vote = std::make_unique<agreement_wait>(job->config, job->control.get(), next->state());
    fresh = std::move(next);
    fresh->state()->health.tentative = true;
    const bool ready = succeeds(*fresh, [&] {
      fresh->guarded([&] {
        fresh->set_up(*fresh->state());
        require_working_paths(*fresh);
      });
      set_up_device(*fresh, old);
    });
    decision = vote->decide(finished, !ready, throw_if_aborted);
  } while (std::ssize(decision.with(0, agreement::excluded)) != fresh->size());
  fresh->state()->health.tentative = false;

  if (const std::vector<int> failed = decision.with(agreement::setup_failed); !failed.empty())
    fresh->waiter().throw_root_cause({errc::bootstrap, text(rank_list(failed), " could not set up"), failed});
  const bool only_refused_more = old.state()->calls.last_effective() <= decision.finished();
  fresh->parent = {*fresh->state(), *old.state(),
                   only_refused_more ? std::max(finished, decision.finished()) : decision.finished()};
  fresh->admission = old.admission;
  job->communicators.expect_lost_messages(*old.state());
  throw_if_futile(old, *fresh, reason);
  return fresh;
}

}  // namespace rondo::detail
