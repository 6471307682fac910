// A rank's handle on its host's window: the steps from which the window collectives are made.
//
// Its ranks are numbered from 0. All count the same steps. In a step, a rank may `reserve` its slot, fill it and `post`
// it, `collect` others' posts, and must `finish`. Every store that others wait for is a release, and every wait for it
// an acquire.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <rondo/core/alignment.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/engine/shm/slot_writer.hpp>
#include <rondo/engine/wait/backoff.hpp>
#include <rondo/os/memory.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class shm_workspace {
 public:
  // `ranks` are the communicator's ranks that share it, in ascending order.
  [[gnu::cold]] shm_workspace(os::mapping memory, std::vector<int> ranks, const wait_context& waiter)
      : waiter_{waiter},
        calls_{waiter.comm.calls},
        rank_{static_cast<int>(std::ranges::find(ranks, waiter.comm.rank) - ranks.begin())},
        size_{static_cast<int>(ranks.size())},
        layout_{size_},
        memory_{std::move(memory)},
        seen_done_(ranks.size()),
        ranks_{std::move(ranks)} {}

  [[nodiscard]] const wait_context& waiter() const { return waiter_; }
  [[nodiscard]] const std::vector<int>& ranks() const { return ranks_; }
  [[nodiscard]] int in_communicator(int peer) const { return ranks_[static_cast<std::size_t>(peer)]; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] std::size_t capacity() const { return layout_.capacity; }

  // The number of the first of `count` new steps.
  std::uint64_t begin(std::uint64_t count = 1) { return std::exchange(next_step_, next_step_ + count); }

  // Where a rank's post of `bytes` lies.
  [[nodiscard]] std::byte* payload(int rank, std::uint64_t step, std::size_t bytes) const {
    return reinterpret_cast<std::byte*>(&slot(rank, step)) + layout_.place_in_slot(step, bytes);
  }

  // Waits until nobody still reads what the slot held before.
  std::byte* reserve(std::uint64_t step, std::size_t bytes) {
    if (bytes >= shm_layout::wandering_bytes && bytes < capacity() && !populated_) populate();
    if (step > all_done_ + shm_layout::slots) await_done(step - shm_layout::slots);
    return payload(rank_, step, bytes);
  }

  // Takes a coming slot's lines back from their last readers while this rank has only waiting to do, in case the next
  // call is like this one. Shorter posts gain nothing, and longer ones overlap their writing with the reading.
  void warm(std::uint64_t step, std::size_t bytes) const {
    if (bytes < 512 || writer.insists(bytes)) return;
    const std::byte* const first = payload(rank_, step, bytes);
    for (std::size_t at = 0; at < std::min(bytes, page_size); at += cache_line) cpu::prefetch_for_writing(first + at);
  }

  void post(std::uint64_t step) {
    slot_header& mine = slot(rank_, step);
    mine.signature = calls_.current().packed();
    publish(mine.step, step);
  }

  const std::byte* collect(int peer, std::uint64_t step, std::size_t bytes) {
    const slot_header& theirs = slot(peer, step);
    await(peer, theirs.step, step);
    if (theirs.signature != calls_.current().packed()) compare_closely(peer, theirs.signature);
    return payload(peer, step, bytes);
  }

  // A long payload may be posted before all of it is written, if its owner first says how much is.
  void post_filled(std::uint64_t step, std::size_t bytes) { publish(slot(rank_, step).filled(), bytes); }
  std::size_t await_filled(int peer, std::uint64_t step, std::size_t bytes) {
    return await(peer, slot(peer, step).filled(), bytes);
  }

  void post_folded(std::uint64_t step) { publish(pane(rank_).folded, step); }
  void await_folded(int peer, std::uint64_t step) { await(peer, pane(peer).folded, step); }

  void finish(std::uint64_t step) { publish(pane(rank_).done, step); }

  // A post shows how far its owner has come, which saves fetching the line that says so.
  void infer_done(int peer, std::uint64_t step) { seen_done_[static_cast<std::size_t>(peer)] = step; }
  void infer_all_done(std::uint64_t step) { all_done_ = std::max(all_done_, step); }

  void await_done(std::uint64_t step) {
    std::uint64_t least = ~std::uint64_t{0};
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      std::uint64_t& seen = seen_done_[static_cast<std::size_t>(peer)];
      if (seen < step) seen = await(peer, pane(peer).done, step);
      least = std::min(least, seen);
    }
    all_done_ = least;
  }

  // A rank that throws gives its buffers back to its user, while peers may still be reading them in place. It says so
  // first, and they ask afterwards. The exchanges order their reads before the question.
  void withdraw() { pane(rank_).withdrawn.exchange(1); }
  void require_nobody_withdrew() const {
    for (int peer = 0; peer < size_; ++peer)
      if (pane(peer).withdrawn.fetch_or(0) != 0)
        waiter_.throw_root_cause({errc::aborted,
                                  text(waiter_.comm.name(in_communicator(peer)), " failed during the call"),
                                  {in_communicator(peer)}});
  }

  slot_writer writer;

 private:
  [[gnu::noinline]] void compare_closely(int peer, std::uint64_t packed) const {
    if (!calls_.current().matches_packed(packed)) waiter_.throw_mismatch(in_communicator(peer));
  }

  [[gnu::cold, gnu::noinline]] void populate() {
    populated_ = true;
    os::populate(base(rank_), layout_.pane_bytes);
  }

  [[nodiscard]] std::byte* base(int rank) const {
    return memory_.get() + (static_cast<std::size_t>(rank) * layout_.pane_bytes);
  }
  [[nodiscard]] pane_header& pane(int rank) const { return *reinterpret_cast<pane_header*>(base(rank)); }
  [[nodiscard]] slot_header& slot(int rank, std::uint64_t step) const {
    return *reinterpret_cast<slot_header*>(base(rank) + sizeof(pane_header) +
                                           (step % shm_layout::slots * layout_.slot_bytes));
  }

  // There is no fence between the store and the look at `sleepers`, since it would double the cost of a small call.
  // A rank that is just falling asleep can therefore be missed, and its first sleep is short for that reason.
  void publish(std::atomic<std::uint64_t>& word, std::uint64_t step) {
    word.store(step, std::memory_order_release);
    calls_.advances.bump();
    if (pane(rank_).sleepers.load(std::memory_order_relaxed) != 0) wake_sleepers();
  }

  [[gnu::noinline]] void wake_sleepers() {
    pane(rank_).bell.fetch_add(1, std::memory_order_release);
    os::futex_wake_all(pane(rank_).bell);
  }

  std::uint64_t await(int peer, const std::atomic<std::uint64_t>& word, std::uint64_t step) {
    const std::uint64_t seen = word.load(std::memory_order_acquire);
    return seen >= step ? seen : keep_waiting(pane(peer), word, step);
  }

  [[gnu::noinline]] std::uint64_t keep_waiting(pane_header& owner, const std::atomic<std::uint64_t>& word,
                                               std::uint64_t step) {
    struct sleeper {
      std::atomic<std::uint32_t>* count = nullptr;
      sleeper() = default;
      sleeper(const sleeper&) = delete;
      sleeper& operator=(const sleeper&) = delete;
      ~sleeper() {
        if (count != nullptr) --*count;
      }
    } registered;
    for (backoff wait{waiter_};;) {
      if (const std::uint64_t seen = word.load(std::memory_order_acquire); seen >= step) return seen;
      const interval nap = wait.next();
      if (nap == interval{}) continue;
      if (registered.count == nullptr) ++*(registered.count = &owner.sleepers);
      const std::uint32_t rung = owner.bell.load(std::memory_order_acquire);
      if (word.load(std::memory_order_acquire) < step) os::futex_wait(owner.bell, rung, nap);
    }
  }

  const wait_context& waiter_;
  flight_recorder& calls_;
  int rank_, size_;
  shm_layout layout_;
  os::mapping memory_;
  bool populated_ = false;
  std::uint64_t next_step_ = 1;
  std::uint64_t all_done_ = 0;            // every peer has finished this step
  std::vector<std::uint64_t> seen_done_;  // and each at least this one
  std::vector<int> ranks_;
};

}  // namespace rondo::detail
