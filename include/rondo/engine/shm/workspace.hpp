// A rank's handle on the memory that it shares with other ranks of its host, and the steps from which the
// shared-memory collectives are made.
//
// A workspace numbers its ranks from 0, and all of them count the same steps. In a step, a rank may `reserve` its slot,
// fill it and `post` it, and may `collect` others' posts. It must then `finish` the step. Every store that others wait
// for is a release, and every wait for it an acquire.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/engine/shm/layout.hpp>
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
        memory_{std::move(memory)},
        seen_done_(ranks.size()),
        ranks_{std::move(ranks)} {}

  [[nodiscard]] const wait_context& waiter() const { return waiter_; }
  [[nodiscard]] const std::vector<int>& ranks() const { return ranks_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  // Returns the number of the first of `count` new steps.
  std::uint64_t begin(std::uint64_t count = 1) { return std::exchange(next_step_, next_step_ + count); }

  // Where a rank's post of `bytes` lies.
  [[nodiscard]] std::byte* payload(int rank, std::uint64_t step, std::size_t bytes) const {
    return reinterpret_cast<std::byte*>(&slot(rank, step)) + shm_layout::payload_offset(step, bytes);
  }

  // Waits until nobody still reads what this rank's slot held before, and returns where to write.
  [[gnu::always_inline]] std::byte* reserve(std::uint64_t step, std::size_t bytes) {
    if (bytes >= shm_layout::min_rotated_bytes && bytes < shm_layout::capacity && !populated_) populate();
    if (step > all_done_ + shm_layout::slots) await_done(step - shm_layout::slots);
    return payload(rank_, step, bytes);
  }

  // Takes a coming slot's lines back from their last readers while this rank has only waiting to do, in case the next
  // call is like this one. Shorter posts gain nothing, and longer ones overlap their writing with the reading.
  void prefetch_slot(std::uint64_t step, std::size_t bytes) const {
    if (bytes < 512 || writer.may_stream(bytes)) return;
    const std::byte* const first = payload(rank_, step, bytes);
    for (std::size_t at = 0; at < std::min(bytes, page_size); at += cache_line) cpu::prefetch_for_writing(first + at);
  }

  // Inlined, so that the header's store directly follows the payload's. With a call between them, a 128-byte allreduce
  // takes a quarter longer on Ice Lake, probably because the two cache misses no longer overlap.
  [[gnu::always_inline]] void post(std::uint64_t step) {
    slot_header& mine = slot(rank_, step);
    mine.signature = calls_.current().packed();
    publish(mine.step, step);
  }

  // Waits for a peer's post, and checks that the peer is in the same call.
  const std::byte* collect(int peer, std::uint64_t step, std::size_t bytes) {
    const slot_header& theirs = slot(peer, step);
    await(peer, theirs.step, step);
    if (theirs.signature != calls_.current().packed()) require_matching_call(peer, theirs.signature);
    return payload(peer, step, bytes);
  }

  // A long payload may be posted before all of it is written, if its owner first says how much is.
  void post_filled(std::uint64_t step, std::size_t bytes) { publish(slot(rank_, step).filled(), bytes); }
  std::size_t await_filled(int peer, std::uint64_t step, std::size_t bytes) {
    return await(peer, slot(peer, step).filled(), bytes);
  }

  void post_folded(std::uint64_t step) { publish(header(rank_).folded, step); }
  void await_folded(int peer, std::uint64_t step) { await(peer, header(peer).folded, step); }

  [[gnu::always_inline]] void finish(std::uint64_t step) { publish(header(rank_).done, step); }

  // A post shows that its owner has finished the earlier calls. Noting that saves fetching its `done` word later.
  void infer_done(int peer, std::uint64_t step) { seen_done_[static_cast<std::size_t>(peer)] = step; }
  void infer_all_done(std::uint64_t step) { all_done_ = std::max(all_done_, step); }

  // Waits until every peer has finished `step`.
  [[gnu::noinline]] void await_done(std::uint64_t step) {
    std::uint64_t least = ~std::uint64_t{0};
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      std::uint64_t& seen = seen_done_[static_cast<std::size_t>(peer)];
      if (seen < step) seen = await(peer, header(peer).done, step);
      least = std::min(least, seen);
    }
    all_done_ = least;
  }

  // Says that this rank is about to make its next call, and returns whether all say so in time. It only spins.
  bool are_all_ready(interval patience) {
    const std::uint64_t number = calls_.made() + 1;
    header(rank_).ready.store(number, std::memory_order_relaxed);
    const instant limit = clock::now() + (waiter_.oversubscribed ? interval{} : patience);
    for (int peer = 0; peer < size_; ++peer)
      for (; header(peer).ready.load(std::memory_order_relaxed) < number; os::cpu_relax())
        if (clock::now() >= limit) return false;
    return true;
  }

  // A rank that throws returns its buffers to its program, while peers in a zero-copy call may still be reading them.
  // So it calls `revoke` before it throws, and the peers check for that after their last read. Both sides use a
  // read-modify-write, which orders a peer's reads before its check.
  void revoke() { header(rank_).revoked.exchange(1); }
  void require_none_revoked() const {
    for (int peer = 0; peer < size_; ++peer)
      if (header(peer).revoked.fetch_or(0) != 0)
        waiter_.throw_root_cause(
            {errc::aborted, text(waiter_.comm.name(comm_rank(peer)), " failed during the call"), {comm_rank(peer)}});
  }

  slot_writer writer;

 private:
  // Counts this rank among an area's sleepers, from `enter` until its destruction.
  class sleeper_guard {
   public:
    sleeper_guard() = default;
    sleeper_guard(const sleeper_guard&) = delete;
    sleeper_guard& operator=(const sleeper_guard&) = delete;
    ~sleeper_guard() {
      if (count_ != nullptr) --*count_;
    }

    void enter(area_header& area) {
      if (count_ != nullptr) return;
      count_ = &area.sleepers;
      ++*count_;
    }

   private:
    std::atomic<std::uint32_t>* count_ = nullptr;
  };

  [[nodiscard]] int comm_rank(int peer) const { return ranks_[static_cast<std::size_t>(peer)]; }

  // Unequal words may still stand for the same call, if one rank does not know the fingerprint of its types.
  [[gnu::noinline]] void require_matching_call(int peer, std::uint64_t packed) const {
    if (!calls_.current().matches_packed(packed)) waiter_.throw_mismatch(comm_rank(peer));
  }

  // Rotated payloads come to touch every page of the area, so its page faults are all taken at once.
  [[gnu::cold, gnu::noinline]] void populate() {
    populated_ = true;
    os::populate(area(rank_), shm_layout::area_bytes);
  }

  [[nodiscard]] std::byte* area(int rank) const {
    return memory_.get() + (static_cast<std::size_t>(rank) * shm_layout::area_bytes);
  }
  [[nodiscard]] area_header& header(int rank) const { return *reinterpret_cast<area_header*>(area(rank)); }
  [[nodiscard]] slot_header& slot(int rank, std::uint64_t step) const {
    return *reinterpret_cast<slot_header*>(area(rank) + sizeof(area_header) +
                                           (step % shm_layout::slots * shm_layout::slot_bytes));
  }

  // There is no fence between the store and the load of `sleepers`, since it would double the cost of a small call.
  // A rank that is just falling asleep can therefore be missed, and its first sleep is short for that reason.
  [[gnu::always_inline]] void publish(std::atomic<std::uint64_t>& word, std::uint64_t value) {
    word.store(value, std::memory_order_release);
    calls_.advances.bump();
    if (header(rank_).sleepers.load(std::memory_order_relaxed) != 0) wake_sleepers();
  }

  [[gnu::noinline]] void wake_sleepers() {
    header(rank_).futex.fetch_add(1, std::memory_order_release);
    os::futex_wake_all(header(rank_).futex);
  }

  // Waits until a word of that peer's has reached `least`, and returns its value.
  std::uint64_t await(int peer, const std::atomic<std::uint64_t>& word, std::uint64_t least) {
    const std::uint64_t seen = word.load(std::memory_order_acquire);
    return seen >= least ? seen : keep_waiting(peer, word, least);
  }

  [[gnu::noinline]] std::uint64_t keep_waiting(int peer, const std::atomic<std::uint64_t>& word, std::uint64_t least) {
    area_header& owner = header(peer);
    const auto is_lost = [&] { return waiter_.comm.health.has_lost(waiter_.comm.in_job(comm_rank(peer))); };
    sleeper_guard sleeper;
    for (backoff wait{waiter_};;) {
      if (const std::uint64_t seen = word.load(std::memory_order_acquire); seen >= least) return seen;
      const interval sleep_time = wait.next(waiter_.is_futile(is_lost));
      if (sleep_time == interval{}) continue;
      sleeper.enter(owner);
      const std::uint32_t wakeups = owner.futex.load(std::memory_order_acquire);
      if (word.load(std::memory_order_acquire) < least) os::futex_wait(owner.futex, wakeups, sleep_time);
    }
  }

  const wait_context& waiter_;
  flight_recorder& calls_;
  int rank_, size_;
  os::mapping memory_;
  bool populated_ = false;
  std::uint64_t next_step_ = 1;
  std::uint64_t all_done_ = 0;            // a step that every peer is known to have finished
  std::vector<std::uint64_t> seen_done_;  // the same for each peer
  std::vector<int> ranks_;
};

}  // namespace rondo::detail
