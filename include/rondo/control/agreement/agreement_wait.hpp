// A calling thread's part in one census: it signs, waits, and gives up on those who do not come.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <rondo/control/control_thread.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class agreement_wait {
 public:
  // From now on the members watch each other. `control` is null in a job of one.
  [[gnu::cold]] agreement_wait(const settings& config, control_thread* control, std::shared_ptr<comm_state> members)
      : config_{config}, control_{control}, members_{std::move(members)}, count_{members_->size, members_->rank} {
    attend([](agreement_round& a) { a.attended = true; });
  }
  agreement_wait(const agreement_wait&) = delete;
  agreement_wait& operator=(const agreement_wait&) = delete;

  // If there is no decision yet, the others are to go on without this rank.
  [[gnu::cold]] ~agreement_wait() {
    try {
      attend([&](agreement_round& a) {
        a.attended = false;
        a.state.exclude(members_->rank, agreement::gone);
      });
    } catch (...) {  // NOLINT(bugprone-empty-catch)
      // They time out instead.
    }
  }

  [[nodiscard]] const comm_state& members() const { return *members_; }
  [[nodiscard]] std::uint64_t name() const { return agreement_round::name(members_->id, round_); }

  // Throws unless the decided view has this rank in it. `interrupted` throws to end the wait.
  [[gnu::cold]] const agreement& decide(std::uint64_t finished, bool setup_failed,
                                        const std::function<void()>& interrupted) {
    if (control_ == nullptr) count_.vote(finished, setup_failed);
    attend([&](agreement_round& a) { a.state.vote(finished, setup_failed); });
    start_ = clock::now();
    while (!is_over()) {
      interrupted();
      control_->doze([&] {
        attend([](agreement_round& /*a*/) {});
        return is_over();
      });
      if (!is_over()) chase_latecomers();
    }
    if (!count_.has(members_->rank, agreement::silent) && !count_.has_majority()) complain_of_minority();
    if (count_.has(members_->rank, agreement::excluded)) complain_of_being_dropped();
    members_->agreements_done = round_ + 1;
    return count_;
  }

 private:
  [[gnu::cold]] void attend(const std::function<void(agreement_round&)>& action) {
    if (control_ == nullptr) return;
    control_->attend(*members_, round_, [&](agreement_round& a) {
      action(a);
      count_ = a.state;
    });
  }

  [[nodiscard]] bool is_over() const {
    return count_.decided() || count_.has(members_->rank, agreement::excluded) || !count_.has_majority();
  }

  // A rank that has outlasted one timeout is not given a second.
  [[gnu::cold]] void chase_latecomers() {
    const interval waited = clock::now() - start_;
    std::vector<int> late = count_.with(0, agreement::excluded | agreement::joined);
    const bool all_came = late.empty();
    if (all_came) late = count_.with(0, agreement::excluded | agreement::voted);
    const comm_health& state = members_->health;
    const bool late_before = state.failed() && state.failure().cause.code() == errc::timeout && !all_came &&
                             std::ranges::includes(state.failure().cause.ranks(), late);
    interval timeout = late_before ? std::min(config_.timeout, config_.liveness) : config_.timeout;
    // One that does not answer its notice is about to be found silent.
    if (gave_notice_ && config_.liveness < never) timeout = control_->connect_timeout() + 2s;
    if (waited < (warned_ ? timeout : warning_time(timeout))) return;

    const std::string report = text(rank_list(late), late.size() == 1 ? " holds" : " hold", " up shrink\n  ",
                                    members_->name(members_->rank), " has waited ", to_string(waited));
    if (waited < timeout) {
      warned_ = true;
      return config_.log(log_level::warning, report);
    }
    if (gave_notice_ || all_came ||
        count_.with(0, agreement::excluded).size() <= count_.with(agreement::silent).size() + (2 * late.size()))
      throw error{errc::timeout,
                  report + "\nEvery survivor must call shrink. If they are only slow, raise RONDO_TIMEOUT.", late};
    attend([&](agreement_round& a) {
      for (const int rank : late) a.state.give_notice(rank);
    });
    start_ = clock::now();
    gave_notice_ = warned_ = true;
  }

  [[noreturn, gnu::cold]] void complain_of_being_dropped() const {
    const int me = members_->rank;
    blame(me, errc::unreachable, members_->name(me),
          count_.has(me, agreement::silent) ? " has been dropped, because it was silent or late for too long"
                                            : " has been dropped, because it gave up or seemed dead",
          "\nThe others may go on without it, and it cannot come back.");
  }

  [[noreturn, gnu::cold]] void complain_of_minority() const {
    const std::vector<int> silent = count_.with(agreement::silent);
    throw error{errc::unreachable,
                text("cannot shrink without a majority: ", rank_list(silent), silent.size() == 1 ? " is" : " are",
                     " silent to ", members_->name(members_->rank),
                     "\nThe silent may be alive beyond a cut in the network, and only one side may go on."),
                silent};
  }

  const settings& config_;
  control_thread* control_;
  std::shared_ptr<comm_state> members_;
  std::uint64_t round_ = members_->agreements_done;
  agreement count_;  // as last seen
  instant start_;
  bool warned_ = false, gave_notice_ = false;
};

}  // namespace rondo::detail
