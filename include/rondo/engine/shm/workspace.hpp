// A rank's handle on the memory that it shares with other ranks of its host, and the steps from which the
// shared-memory collectives are made.
//
// A workspace numbers its ranks from 0, and all of them count the same steps. In a step, a rank may `reserve` its slot,
// fill it and `post` it, and may `collect` others' posts. It must then `finish` the step. Every store that others wait
// for is a release, and every wait for it an acquire.
//
// A rank whose buffer lies in its shared heap may post a reference to it in place of the data. That is its own choice,
// so ranks need not agree on it. It must then stay in the call until its readers are done.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/engine/shm/layout.hpp>
#include <rondo/engine/shm/peer_heaps.hpp>
#include <rondo/engine/shm/slot_writer.hpp>
#include <rondo/engine/wait/backoff.hpp>
#include <rondo/os/memory.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

// An output of this length would not stay in the caches, so it is written past them.
inline constexpr std::size_t min_streamed_output_bytes = 16 << 20;

// A peer's buffer, at the address that it has in this process.
struct peer_buffer {
  std::byte* data = nullptr;
  bool writable = false;
};

class shm_workspace {
 public:
  // `ranks` are the communicator's ranks that share it, in ascending order.
  [[gnu::cold]] shm_workspace(os::mapping memory, shm_layout layout, std::vector<int> ranks, const wait_context& waiter)
      : peers(ranks.size()),
        own_places(ranks.size()),
        waiter_{waiter},
        calls_{waiter.comm.calls},
        rank_{static_cast<int>(std::ranges::find(ranks, waiter.comm.rank) - ranks.begin())},
        size_{static_cast<int>(ranks.size())},
        memory_{std::move(memory)},
        layout_{layout},
        slot_bytes_{layout.slot_bytes()},
        area_bytes_{layout.area_bytes()},
        seen_done_(ranks.size()),
        heap_{waiter.control->heap()},
        peer_heaps_{waiter, ranks.size()},
        ranks_{std::move(ranks)} {}

  [[nodiscard]] const wait_context& waiter() const { return waiter_; }
  [[nodiscard]] const std::vector<int>& ranks() const { return ranks_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] std::size_t capacity() const { return layout_.capacity; }
  [[nodiscard]] os::shared_heap& heap() const { return heap_; }

  // Returns the number of the first of `count` new steps.
  std::uint64_t begin(std::uint64_t count = 1) { return std::exchange(next_step_, next_step_ + count); }

  // Where a rank's post of `bytes` lies.
  [[nodiscard]] std::byte* payload(int rank, std::uint64_t step, std::size_t bytes) const {
    return reinterpret_cast<std::byte*>(&slot(rank, step)) + layout_.payload_offset(step, bytes);
  }

  // Waits until nobody still reads what this rank's slot held before, and returns where to write.
  [[gnu::always_inline]] std::byte* reserve(std::uint64_t step, std::size_t bytes) {
    if (bytes >= shm_layout::min_rotated_bytes && bytes < capacity() && !populated_) count_rotated(bytes);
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

  // Adds references, or none, to a post that has been reserved and is about to be made.
  void attach(std::uint64_t step, std::span<const os::heap_location> places) {
    slot_header& mine = slot(rank_, step);
    mine.reference_count() = places.size();
    if (!places.empty()) std::memcpy(mine.references(), places.data(), places.size_bytes());
  }

  // These two are for a post that has been collected.
  [[nodiscard]] bool has_references(int peer, std::uint64_t step) const {
    return slot(peer, step).reference_count() != 0;
  }
  peer_buffer reference(int peer, std::uint64_t step, std::size_t index) {
    os::heap_location place;
    std::memcpy(&place, slot(peer, step).references() + (index * sizeof place), sizeof place);
    if (!place) return {};
    return {peer_heaps_.resolve(peer, comm_rank(peer), place), place.writable != 0};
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

  // A rank that throws returns its buffers to its program, while peers may still be reading them in place. So it calls
  // `revoke` before it throws, and the peers check for that after their last read. The read-modify-write orders those
  // reads before the check, as a fence would, which ThreadSanitizer does not take.
  void revoke() { header(rank_).revoked.exchange(1); }
  void require_none_revoked() {
    header(rank_).done.fetch_add(0);
    for (int peer = 0; peer < size_; ++peer)
      if (header(peer).revoked.load() != 0)
        waiter_.throw_root_cause(
            {errc::aborted, text(waiter_.comm.name(comm_rank(peer)), " failed during the call"), {comm_rank(peer)}});
  }

  slot_writer writer, output_writer;  // the second is for outputs in the shared heap, which peers may have read
  std::function<void()> other_work;   // of the call's, if it has any; for a wait, and between two long copies

  // For the algorithms, which must not allocate. Each has one entry for each rank.
  struct referenced_buffers {
    bool in_place = false;  // the peer's input is not in its slots
    peer_buffer in, out;
  };
  std::vector<referenced_buffers> peers;
  std::vector<os::heap_location> own_places;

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

  // Rotated payloads come to touch every page of the area. Once they have used a part of it, the other page faults are
  // taken all at once, which is much cheaper.
  [[gnu::noinline]] void count_rotated(std::size_t bytes) {
    rotated_bytes_ += std::max(bytes, page_size);
    populated_ = rotated_bytes_ >= area_bytes_ / 8;
    if (populated_) os::populate(area(rank_), area_bytes_);
  }

  [[nodiscard]] std::byte* area(int rank) const {
    return memory_.get() + (static_cast<std::size_t>(rank) * area_bytes_);
  }
  [[nodiscard]] area_header& header(int rank) const { return *reinterpret_cast<area_header*>(area(rank)); }
  [[nodiscard]] slot_header& slot(int rank, std::uint64_t step) const {
    return *reinterpret_cast<slot_header*>(area(rank) + sizeof(area_header) + (step % shm_layout::slots * slot_bytes_));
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
      if (other_work) other_work();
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
  shm_layout layout_;
  std::size_t slot_bytes_, area_bytes_;
  bool populated_ = false;
  std::size_t rotated_bytes_ = 0;
  std::uint64_t next_step_ = 1;
  std::uint64_t all_done_ = 0;            // a step that every peer is known to have finished
  std::vector<std::uint64_t> seen_done_;  // the same for each peer
  os::shared_heap& heap_;
  peer_heaps peer_heaps_;
  std::vector<int> ranks_;
};

// While it lives, peers may be writing to a buffer of this rank's. Unless it is told that they have finished, it takes
// the buffer away from them, since a slow one may still write after the call has thrown.
class write_permit {
 public:
  write_permit(const shm_workspace& shm, os::heap_location place, std::byte* data, std::size_t bytes)
      : heap_{shm.heap()}, data_{place.writable != 0 ? data : nullptr}, bytes_{bytes} {}
  write_permit(const write_permit&) = delete;
  write_permit& operator=(const write_permit&) = delete;
  ~write_permit() {
    if (data_ != nullptr) heap_.make_private(data_, bytes_);
  }

  void writers_have_finished() { data_ = nullptr; }

 private:
  os::shared_heap& heap_;
  std::byte* data_;
  std::size_t bytes_;
};

}  // namespace rondo::detail
