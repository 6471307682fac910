// A calling thread's part in one census: it signs, waits, and gives up on those who do not come.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <rondo/control/monitor.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class muster {
 public:
  // From now on the members watch each other. `control` is null in a job of one.
  [[gnu::cold]] muster(const settings& chosen, monitor* control, std::shared_ptr<group> members)
      : chosen_{chosen}, control_{control}, members_{std::move(members)}, count_{members_->size, members_->rank} {
    attend([](assembly& a) { a.attended = true; });
  }
  muster(const muster&) = delete;
  muster& operator=(const muster&) = delete;

  // If there is no decision yet, the others are to go on without this rank.
  [[gnu::cold]] ~muster() {
    try {
      attend([&](assembly& a) {
        a.attended = false;
        a.count.strike(members_->rank, census::gone);
      });
    } catch (...) {  // NOLINT(bugprone-empty-catch)
      // They time out instead.
    }
  }

  [[nodiscard]] const group& members() const { return *members_; }
  [[nodiscard]] std::uint64_t name() const { return assembly::name(members_->id, round_); }

  // Throws unless the decided view has this rank in it. `interrupted` throws to end the wait.
  [[gnu::cold]] const census& decide(std::uint64_t finished, bool troubled, const std::function<void()>& interrupted) {
    if (control_ == nullptr) count_.sign(finished, troubled);
    attend([&](assembly& a) { a.count.sign(finished, troubled); });
    start_ = clock::now();
    while (!is_over()) {
      interrupted();
      control_->doze([&] {
        attend([](assembly& /*a*/) {});
        return is_over();
      });
      if (!is_over()) chase_latecomers();
    }
    if (!count_.has(members_->rank, census::silent) && !count_.has_majority()) complain_of_minority();
    if (count_.has(members_->rank, census::struck)) complain_of_being_dropped();
    members_->censuses = round_ + 1;
    return count_;
  }

 private:
  [[gnu::cold]] void attend(const std::function<void(assembly&)>& action) {
    if (control_ == nullptr) return;
    control_->attend(*members_, round_, [&](assembly& a) {
      action(a);
      count_ = a.count;
    });
  }

  [[nodiscard]] bool is_over() const {
    return count_.decided() || count_.has(members_->rank, census::struck) || !count_.has_majority();
  }

  // A rank that has outlasted one timeout is not given a second.
  [[gnu::cold]] void chase_latecomers() {
    const interval waited = clock::now() - start_;
    std::vector<int> late = count_.with(0, census::struck | census::came);
    const bool all_came = late.empty();
    if (all_came) late = count_.with(0, census::struck | census::signs);
    const health& state = members_->state;
    const bool late_before = state.failed() && state.ruling().cause.code() == errc::timeout && !all_came &&
                             std::ranges::includes(state.ruling().cause.ranks(), late);
    interval timeout = late_before ? std::min(chosen_.timeout, chosen_.liveness) : chosen_.timeout;
    // One that does not answer its notice is about to be found silent.
    if (gave_notice_ && chosen_.liveness < never) timeout = control_->dial_patience() + 2s;
    if (waited < (warned_ ? timeout : warning_time(timeout))) return;

    const std::string report = text(rank_list(late), late.size() == 1 ? " holds" : " hold", " up shrink\n  ",
                                    members_->name(members_->rank), " has waited ", spell(waited));
    if (waited < timeout) {
      warned_ = true;
      return chosen_.log(log_level::warning, report);
    }
    if (gave_notice_ || all_came ||
        count_.with(0, census::struck).size() <= count_.with(census::silent).size() + (2 * late.size()))
      throw error{errc::timeout,
                  report + "\nEvery survivor must call shrink. If they are only slow, raise RONDO_TIMEOUT.", late};
    attend([&](assembly& a) {
      for (const int rank : late) a.count.give_notice(rank);
    });
    start_ = clock::now();
    gave_notice_ = warned_ = true;
  }

  [[noreturn, gnu::cold]] void complain_of_being_dropped() const {
    const int me = members_->rank;
    blame(me, errc::unreachable, members_->name(me),
          count_.has(me, census::silent) ? " has been dropped, because it was silent or late for too long"
                                         : " has been dropped, because it gave up or seemed dead",
          "\nThe others may go on without it, and it cannot come back.");
  }

  [[noreturn, gnu::cold]] void complain_of_minority() const {
    const std::vector<int> silent = count_.with(census::silent);
    throw error{errc::unreachable,
                text("cannot shrink without a majority: ", rank_list(silent), silent.size() == 1 ? " is" : " are",
                     " silent to ", members_->name(members_->rank),
                     "\nThe silent may be alive beyond a cut in the network, and only one side may go on."),
                silent};
  }

  const settings& chosen_;
  monitor* control_;
  std::shared_ptr<group> members_;
  std::uint64_t round_ = members_->censuses;
  census count_;  // as last seen
  instant start_;
  bool warned_ = false, gave_notice_ = false;
};

}  // namespace rondo::detail
