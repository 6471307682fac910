// The calling thread's part in one round of agreement: it votes, waits for the decision, and deals with late ranks.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <rondo/config/wait_deadline.hpp>
#include <rondo/control/control_thread.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

class agreement_wait {
 public:
  // Opens the round, which makes the members watch each other. `control` is null in a job of one. `call` is for error
  // messages.
  agreement_wait(const settings& config, control_thread* control, std::shared_ptr<comm_state> comm,
                 std::string_view call = "shrink")
      : config_{config}, control_{control}, comm_{std::move(comm)}, call_{call}, state_{comm_->size, comm_->rank} {
    with_round([](agreement_round& a) { a.awaited = true; });
  }
  agreement_wait(const agreement_wait&) = delete;
  agreement_wait& operator=(const agreement_wait&) = delete;

  // If there is no decision yet, this rank excludes itself, so that the others can go on without it.
  ~agreement_wait() {
    try {
      with_round([&](agreement_round& a) {
        a.awaited = false;
        a.state.exclude(comm_->rank, agreement::gone);
      });
    } catch (...) {  // NOLINT(bugprone-empty-catch)
      // The others time out instead.
    }
  }

  [[nodiscard]] const comm_state& members() const { return *comm_; }
  [[nodiscard]] std::uint64_t name() const { return agreement_round::name(comm_->id, round_); }

  // Votes and waits. `finished` is this rank's last finished call. Throws unless a view is decided that includes this
  // rank. `interrupted` is called in each round of the wait, and throws to end it.
  [[gnu::cold]] const agreement& decide(std::uint64_t finished, bool setup_failed,
                                        const std::function<void()>& interrupted) {
    if (control_ == nullptr) state_.vote(finished, setup_failed);
    with_round([&](agreement_round& a) { a.state.vote(finished, setup_failed); });
    deadline_.restart();
    while (!is_over()) {
      interrupted();
      const stopwatch slept;
      control_->sleep_unless([&] {
        with_round([](agreement_round& /*a*/) {});
        return is_over();
      });
      comm_->calls.count_wait(slept.elapsed());
      if (!is_over()) check_late_ranks();
    }
    if (!state_.has(comm_->rank, agreement::silent) && !state_.has_majority()) throw_minority();
    if (state_.has(comm_->rank, agreement::excluded)) throw_dropped();
    comm_->agreements_done = round_ + 1;
    return state_;
  }

 private:
  void with_round(const std::function<void(agreement_round&)>& action) {
    if (control_ == nullptr) return;
    control_->with_round(*comm_, round_, [&](agreement_round& a) {
      action(a);
      state_ = a.state;
    });
  }

  [[nodiscard]] bool is_over() const {
    return state_.decided() || state_.has(comm_->rank, agreement::excluded) || !state_.has_majority();
  }

  // At the timeout the late ranks are told to exclude themselves, provided that the rest would still be a majority.
  // Otherwise, or if that has been tried, this throws.
  [[gnu::cold]] void check_late_ranks() {
    std::vector<int> late = state_.with(0, agreement::excluded | agreement::joined);
    const bool all_joined = late.empty();
    if (all_joined) late = state_.with(0, agreement::excluded | agreement::voted);
    deadline_.set_timeout(timeout_for(late, all_joined));
    const std::optional<error> timeout = deadline_.check([&](interval waited) {
      const std::string report = text(rank_list(late), late.size() == 1 ? " holds" : " hold", " up ", call_, "\n  ",
                                      comm_->name(comm_->rank), " has waited ", to_string(waited));
      return stall_report{
          report,
          {errc::timeout,
           text(report, "\nEvery survivor must call ", call_, ". If they are only slow, raise RONDO_TIMEOUT."), late}};
    });
    if (!timeout) return;
    const bool rest_are_a_majority =
        state_.with(0, agreement::excluded).size() > state_.with(agreement::silent).size() + (2 * late.size());
    if (marked_overdue_ || all_joined || !rest_are_a_majority) throw error{*timeout};
    with_round([&](agreement_round& a) {
      for (const int rank : late) a.state.mark_overdue(rank);
    });
    marked_overdue_ = true;
    deadline_.restart();
  }

  [[nodiscard]] interval timeout_for(const std::vector<int>& late, bool all_joined) const {
    // A rank whose control thread does not react to being called overdue is about to be reported as silent.
    if (marked_overdue_ && config_.liveness < never) return control_->connect_timeout() + 2s;

    // Ranks that have already caused this communicator's timeout are not given the whole of another.
    const comm_health& health = comm_->health;
    const bool late_before = health.failed() && health.failure().cause.code() == errc::timeout && !all_joined &&
                             std::ranges::includes(health.failure().cause.ranks(), late);
    return late_before ? std::min(config_.timeout, config_.liveness) : config_.timeout;
  }

  [[noreturn, gnu::cold]] void throw_dropped() const {
    const int me = comm_->rank;
    blame(me, errc::unreachable, comm_->name(me),
          state_.has(me, agreement::silent) ? " has been dropped, because it was silent or late for too long"
                                            : " has been dropped, because it gave up or seemed dead",
          "\nThe others may go on without it, and it can come back only as a newcomer.");
  }

  [[noreturn, gnu::cold]] void throw_minority() const {
    const std::vector<int> silent = state_.with(agreement::silent);
    throw error{errc::unreachable,
                text("cannot ", call_, " without a majority: ", rank_list(silent), silent.size() == 1 ? " is" : " are",
                     " silent to ", comm_->name(comm_->rank),
                     "\nThe silent may be alive beyond a cut in the network, and only one side may go on."),
                silent};
  }

  const settings& config_;
  control_thread* control_;
  std::shared_ptr<comm_state> comm_;
  std::string_view call_;
  std::uint64_t round_ = comm_->agreements_done;
  agreement state_;  // a copy of the control thread's, as last seen
  wait_deadline deadline_{config_, config_.timeout};
  bool marked_overdue_ = false;
};

}  // namespace rondo::detail
