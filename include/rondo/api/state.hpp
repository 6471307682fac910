// The loop of an elastic job: it commits each step, recovers from failures, and admits newcomers.
//
//   rondo::state state{world, weights, momentum};
//   state.run(steps, [&](std::uint64_t step) { ... });
//
// A rank commits a step after the `grow` that follows it, which shows that all ranks have finished that step. After any
// change of members, all take the newest commit that any of them has. So one copy of the state is enough.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <rondo/api/communicator.hpp>
#include <rondo/api/state_parts.hpp>
#include <source_location>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace rondo {

template <class Communicator>
class state {
  using location = std::source_location;

 public:
  // It keeps the references, and replaces `world` whenever the members change. A part is a buffer or a plain value in
  // host memory, or has `save()`, which returns a buffer, and `load(std::span<const std::byte>)`.
  template <class... Parts>
  explicit state(Communicator& world, Parts&... parts)
      : world_{world},
        save_{[&parts...](std::vector<std::byte>& out) { (detail::save_part(parts, out), ...); }},
        load_{[&parts...](std::span<const std::byte> in) {
          (detail::load_part(parts, in), ...);
          if (!in.empty()) detail::fail(errc::mismatch, "this rank's state has fewer parts than the job's");
        }},
        has_state_{!is_newcomer(world)},
        is_untried_{!has_state_} {}

  // Collective. Calls `take_step(step)` until `step` is `end`, or until it returns false, which it must do on all ranks
  // alike. A step may be repeated, with the parts as they were before it.
  template <std::invocable<std::uint64_t> Step>
  void run(std::uint64_t end, Step take_step, location where = location::current()) {
    if (commit_every == 0) detail::fail(errc::invalid_argument, "commit_every must be at least 1");
    stopped_ = must_leave_ = false;
    if (has_state_) commit();
    for (bool is_over = false; !is_over;) {
      std::uint64_t last_barrier = 0;
      try {
        synchronize(end, where);
        if (!take_steps(end, take_step, where)) continue;
        world_.barrier(where);
        last_barrier = world_.last_call();
        commit();
      } catch (const error& problem) {
        if (!can_recover_from(problem)) throw;
        fail_world_or_leave(problem);
      }
      // The loop ends with a shrink too, since only an agreement lets all survivors leave it together.
      const int size_before = world_.size();
      world_ = world_.shrink(where);
      if (world_.size() != size_before) futile_failures_ = 0;
      is_over = last_barrier != 0 && world_.last_common_call() >= last_barrier;
    }
  }

  // The newest ticket, once `run` has begun.
  [[nodiscard]] const std::string& ticket() const { return ticket_; }

  // The number of the next step. To resume from a checkpoint, set it before `run`; the rank that is furthest counts.
  std::uint64_t step = 0;

  // A commit copies the state. Between two commits nobody is admitted, and a failure loses the steps since the first.
  std::uint64_t commit_every = 1;

  // If set, it runs on all ranks before the first step, and after each recovery or admission.
  std::function<void()> on_change;

 private:
  // What a rank has committed. `progress` is 0 on a newcomer, and greater the newer the commit is.
  struct summary {
    std::uint64_t progress = 0, bytes = 0, hash = 0, end = 0, commit_every = 0;
    bool operator==(const summary&) const = default;
  };

  static bool is_newcomer(const Communicator& world) {
    const std::vector<int> before = world.previous_ranks();
    return !before.empty() && before[static_cast<std::size_t>(world.rank())] == no_rank;
  }

  void commit() {
    committed_.clear();
    save_(committed_);
    progress_ = (2 * step) + (stopped_ ? 2 : 1);
  }

  // Returns false if the job has grown before the end.
  bool take_steps(std::uint64_t end, auto& take_step, location where) {
    while (step < end && !stopped_) {
      if constexpr (std::is_void_v<decltype(take_step(step))>) {
        take_step(std::as_const(step));
      } else {
        stopped_ = !take_step(std::as_const(step));
      }
      ++step;
      if (step == end || stopped_ || step % commit_every != 0) continue;
      Communicator larger = world_.grow(where);
      commit();
      futile_failures_ = 0;
      is_untried_ = false;
      has_untried_ranks_ = static_cast<bool>(larger);
      if (!larger) continue;
      world_ = std::move(larger);
      return false;
    }
    return true;
  }

  // Gives every rank the newest commit, and loads it. The calls are on host memory, whatever the communicator's device.
  void synchronize(std::uint64_t end, location where) {
    detail::comm_impl& comm = detail::communicator_access::impl(world_);
    const timed_calls<device::cpu> on_host{comm, detail::entry::default_timeout(comm)};
    ticket_ = world_.open(where);
    const summary own{progress_, committed_.size(), detail::hash_of(committed_), end, commit_every};
    std::vector<summary> all(static_cast<std::size_t>(world_.size()));
    on_host.allgather(std::span{&own, 1}, all, where);
    const auto newest = std::ranges::max_element(all, {}, &summary::progress);
    if (newest->progress == 0)
      leave(errc::peer_lost, "every rank that had the job's state was lost before a newcomer had received it");
    if (newest->end != end)
      leave(errc::invalid_argument, "this rank would run until step ", end, ", and the job runs until step ",
            newest->end, "\nA program that takes newcomers calls run once, with the same end on all ranks.");
    if (newest->commit_every != commit_every)
      leave(errc::invalid_argument, "commit_every is ", commit_every, " on this rank, and ", newest->commit_every,
            " in the job");
    if (std::ranges::count(all, *newest) != world_.size()) {
      const int root = static_cast<int>(newest - all.begin());
      std::vector<std::byte> received(world_.rank() == root ? 0 : newest->bytes);
      on_host.broadcast(world_.rank() == root ? committed_ : received, root, where);
      if (world_.rank() != root) accept(std::move(received), *newest, root);
    }
    load_(committed_);
    step = (progress_ - 1) / 2;
    stopped_ = progress_ % 2 == 0;
    if (on_change) on_change();
  }

  void accept(std::vector<std::byte> received, const summary& expected, int root) {
    if (detail::hash_of(received) != expected.hash)
      leave(errc::transport, "the state from rank ", root, " has arrived damaged");
    committed_ = std::move(received);
    progress_ = expected.progress;
    has_state_ = true;
  }

  [[noreturn]] void leave(errc code, const auto&... words) {
    must_leave_ = true;
    detail::fail(code, words...);
  }

  // A mistake of the program's would only recur. But a mismatch with newcomers that have never finished a step is
  // theirs. Any error ends the loop if it keeps coming with no commit and no rank lost in between.
  bool can_recover_from(const error& problem) {
    constexpr int max_futile_failures = 4;
    const bool is_newcomers_mistake = problem.code() == errc::mismatch && has_untried_ranks_ && !is_untried_;
    const bool is_mistake = problem.code() == errc::mismatch || problem.code() == errc::invalid_argument;
    ++futile_failures_;
    return !must_leave_ && (!is_mistake || is_newcomers_mistake) && futile_failures_ <= max_futile_failures;
  }

  // The error may be a smaller communicator's, which the other ranks know nothing of, and whose ranks are numbered
  // otherwise. So only the failure of `world` shows whether this rank is at fault. One that was only late may go on.
  void fail_world_or_leave(const error& problem) {
    try {
      world_.check();
    } catch (const error& failure) {
      if (failure.ranks() == std::vector{world_.rank()} && failure.code() != errc::timeout) throw;
      return;
    }
    world_.abort(problem.message());
  }

  Communicator& world_;
  std::function<void(std::vector<std::byte>&)> save_;
  std::function<void(std::span<const std::byte>)> load_;
  std::vector<std::byte> committed_;
  std::uint64_t progress_ = 0;  // twice the committed step, plus 1, or plus 2 if that step has asked to stop
  std::string ticket_;
  bool has_state_, stopped_ = false, must_leave_ = false;
  bool is_untried_, has_untried_ranks_ = false;  // for newcomers that have not yet committed a step of their own
  int futile_failures_ = 0;
};

}  // namespace rondo
