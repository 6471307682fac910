// Making a communicator of another's survivors.
//
// One census finds them, and they set a communicator up. A census of that one then tells whether all have managed. If
// it strikes anybody off, its view is the next attempt's. So all survivors return the same, whenever a rank is lost.
#pragma once

#include <algorithm>
#include <exception>
#include <memory>
#include <optional>
#include <rondo/control/agreement/agreement_wait.hpp>
#include <rondo/engine/comm/comm_impl.hpp>
#include <vector>

namespace rondo::detail {

// Its id has the top bit set, which no split's has.
[[gnu::cold]] inline std::shared_ptr<comm_state> group_of_survivors(const job_context& job, const agreement_wait& old,
                                                                    const agreement& count) {
  std::vector<int> members = count.with(0, agreement::excluded);
  const auto rank = static_cast<int>(std::ranges::find(members, old.members().rank) - members.begin());
  std::uint64_t id = old.name();
  for (int& member : members) {
    id = hash_combine(id, static_cast<unsigned>(member));
    member = old.members().in_job(member);
  }
  return std::make_shared<comm_state>(job.roster(), id | (std::uint64_t{1} << 63), std::move(members), rank,
                                      old.name());
}

// The error that the program answers with a shrink. An abort is some rank's choice, or follows from another error.
[[gnu::cold]] inline std::optional<error> reason_to_shrink(const comm_impl& old) {
  const comm_health& state = old.members()->health;
  if (state.aborted_by_program) return std::nullopt;
  if (state.failed() && state.failure().cause.code() != errc::aborted) return state.failure().cause;
  try {
    if (const std::exception_ptr handled = std::current_exception()) std::rethrow_exception(handled);
  } catch (const error& problem) {
    if (problem.code() != errc::aborted) return problem;
  } catch (...) {  // NOLINT(bugprone-empty-catch): it is none of rondo's
  }
  return old.last_refusal;
}

// A shrink is futile if it leaves nobody behind and the program has got no further, and a loop that answers every error
// with a shrink would then never end. A mistake of the program's comes back at the same place. Any other error may do
// so too while the program advances, as a stall in each epoch does, so it counts only if nothing has been done at all.
[[gnu::cold]] inline void refuse_to_repeat(const comm_impl& old, comm_impl& fresh, const std::optional<error>& reason) {
  constexpr int most = 4;
  if (!reason || fresh.size() != old.size()) return;
  const bool mistake = reason->code() == errc::mismatch || reason->code() == errc::invalid_argument;
  const statistics done = old.members()->calls.totals();
  if (!mistake && (fresh.parent.last_common_call != 0 || done.messages != 0)) return;

  // A refusal can cut earlier async calls short anywhere, so for one the place is the number of calls that were made.
  const std::uint64_t calls = reason->code() == errc::invalid_argument ? old.refused_at : fresh.parent.last_common_call;
  fresh.parent.place_of_error = hash_combine(calls, done.messages);
  const bool as_before = fresh.parent.place_of_error == old.parent.place_of_error;
  fresh.parent.futile_shrinks = as_before ? old.parent.futile_shrinks + 1 : 1;
  if (fresh.parent.futile_shrinks <= most) return;
  throw error{reason->code(),
              text("shrinking cannot cure this error, which has come ", fresh.parent.futile_shrinks,
                   " times in a row at the same call with no rank lost: ", reason->message()),
              reason->ranks()};
}

// `attach` gets the new session and the old.
[[gnu::cold]] std::unique_ptr<comm_impl> shrink(std::same_as<comm_impl> auto& old, std::source_location where,
                                                auto attach) {
  const std::shared_ptr<job_context>& job = old.job();
  old.drain_async();

  // Going on would let a GPU stream's later work read the output of a call that the program takes for good.
  if (old.device && old.aborts() == 0 && old.device->has_unreported_failure()) old.check();
  const std::uint64_t finished = old.members()->calls.finished();
  const auto interrupted = [&, aborts = old.aborts()] {
    if (job->config.user_options.stop.stop_requested() || old.aborts() != aborts)
      blame(old.rank(), errc::aborted, old.members()->name(old.rank()), " was aborted during shrink");
  };
  const auto try_to = [](comm_impl& s, auto action) {
    try {
      action();
      return true;
    } catch (const error&) {
      if (!s.members()->health.failed()) throw;
      return false;
    }
  };

  // While nothing has failed this is a call like any other, so that a rank that makes another is found out.
  try_to(old, [&] {
    old.perform({.kind = collective::shrink}, where, 0, [&] { old.template dispatch<collective::barrier>({}); });
  });
  if (job->config.user_options.stop.stop_requested()) interrupted();
  const std::optional<error> reason = reason_to_shrink(old);

  auto roll = std::make_unique<agreement_wait>(job->config, job->control.get(), old.members());
  std::unique_ptr<comm_impl> fresh;
  for (agreement count = roll->decide(finished, false, interrupted);;) {
    auto next = std::make_unique<comm_impl>(job, group_of_survivors(*job, *roll, count));
    roll = std::make_unique<agreement_wait>(job->config, job->control.get(), next->members());
    fresh = std::move(next);
    const bool ready = try_to(*fresh, [&] {
      fresh->guarded([&] { fresh->set_up(*fresh->members()); });
      attach(*fresh, &old);
    });
    count = roll->decide(finished, !ready, interrupted);
    if (std::ssize(count.with(0, agreement::excluded)) != fresh->size()) continue;
    if (const std::vector<int> setup_failed = count.with(agreement::setup_failed); !setup_failed.empty())
      fresh->usual_watch().throw_root_cause(
          {errc::bootstrap, text(rank_list(setup_failed), " could not set up"), setup_failed});
    const bool only_refused_more = old.members()->calls.last_effective() <= count.finished();
    fresh->parent = {*fresh->members(), *old.members(),
                     only_refused_more ? std::max(finished, count.finished()) : count.finished()};
    job->expect_lost_messages(*old.members());
    refuse_to_repeat(old, *fresh, reason);
    return fresh;
  }
}

}  // namespace rondo::detail
