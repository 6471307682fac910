// A rank's recent collectives on one communicator, and its statistics. The calling thread records a call with a few
// plain stores into a ring, and the control thread reads that without a lock, to explain a mismatch or a stall.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <mutex>
#include <optional>
#include <rondo/core/call_header.hpp>
#include <rondo/core/statistics.hpp>
#include <rondo/core/user_arguments.hpp>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

struct call_record {
  call_sequence sequence;
  std::string description;
  bool returned = false;  // it has ended without an error
};

// A send or a receive in which the user's thread sleeps.
struct blocked_message {
  p2p_args args;
  instant since;
};

// A shrink, a grow or a subgroup, whose waits belong to no numbered call.
struct setup_call {
  std::string_view name;
  instant since;
};

class flight_recorder {
 public:
  static constexpr std::uint64_t shown = 4;  // how many calls a warning or an error lists

  explicit flight_recorder(rank_labels labels = {}) : labels_{labels} {}

  [[gnu::always_inline]] void begin(const call_words& header, std::source_location where, std::uint64_t bytes) {
    call_bytes_.bump(bytes);
    last_ = next_sequence(last_, header);
    entry& e = ring_[last_.number % ring_.size()];
    e.header_words[0].store(header[0], std::memory_order_release);
    e.header_words[1].store(header[1], std::memory_order_release);
    e.header_words[2].store(header[2], std::memory_order_release);
    e.header_words[3].store(header[3], std::memory_order_release);
    e.header_words[4].store(header[4], std::memory_order_release);
    e.signature.store(last_.signature, std::memory_order_release);
    e.where.store(where, std::memory_order_release);
    made_.store(last_.number, std::memory_order_release);
  }

  void end() { finished_.store(last_.number, std::memory_order_release); }

  // Only the thread that runs the collectives may call these two.
  [[nodiscard]] call_sequence current() const { return last_; }
  [[nodiscard]] std::pair<call_header, std::source_location> latest() const { return read(last_.number); }

  // The numbers of the last call that has begun, and of the last that has ended. The first call is 1.
  [[nodiscard]] std::uint64_t made() const { return made_.load(std::memory_order_acquire); }
  [[nodiscard]] std::uint64_t finished() const { return finished_.load(std::memory_order_acquire); }

  [[nodiscard]] bool in_a_call() const { return made() != finished(); }

  // Like `finished`, but without any refused calls at the end. Those had no effect that a program would need to undo.
  [[nodiscard]] std::uint64_t last_effective() const {
    const std::uint64_t last = finished();
    std::uint64_t number = last;
    while (number != 0 && last - number < ring_.size() - 1 && read(number).first.kind == collective::refused) --number;
    return number;
  }

  // Whether the last call has ended without hearing from every rank, so that a mismatch in it may have gone unnoticed.
  [[nodiscard]] bool ended_unconfirmed() const {
    const std::uint64_t last = made();
    return last != 0 && last == finished() && !waits_for_all(read(last).first.kind);
  }

  // Up to `count` calls that end with number `last`, oldest first. Calls that the ring has overwritten are left out.
  [[nodiscard, gnu::cold]] std::vector<call_record> recent(std::uint64_t last, std::uint64_t count) const {
    std::vector<call_record> records;
    for (std::uint64_t number = last > count ? last - count + 1 : 1; number <= last; ++number) {
      const std::uint64_t signature = ring_[number % ring_.size()].signature.load(std::memory_order_acquire);
      const auto [what, where] = read(number);
      // The writer reuses this entry for call `number + ring_.size()`. If any load above saw that, `made` now shows at
      // least the call before that one, and the entry is skipped.
      if (made() + 1 < number + ring_.size())
        records.push_back({.sequence = {number, signature, {static_cast<std::uint32_t>(what.types)}},
                           .description = to_string(what, where, labels_),
                           .returned = number <= finished() && what.kind != collective::refused});
    }
    return records;
  }

  // Any thread may call these four.
  void count_message(std::uint64_t bytes) {
    messages_.fetch_add(1, std::memory_order_relaxed);
    message_bytes_.fetch_add(bytes, std::memory_order_relaxed);
  }
  void count_wait(interval length) { waited_.fetch_add(length.count(), std::memory_order_relaxed); }
  [[nodiscard]] interval waited() const { return interval{waited_.load(std::memory_order_relaxed)}; }
  [[nodiscard]] statistics totals() const { return {made(), messages_, call_bytes_.read() + message_bytes_, waited()}; }

  // A counter with one writer, which therefore needs no atomic increment.
  class counter {
   public:
    [[gnu::always_inline]] void bump(std::uint64_t by = 1) {
      count_.store(count_.load(std::memory_order_relaxed) + by, std::memory_order_relaxed);
    }
    [[nodiscard]] std::uint64_t read() const { return count_.load(std::memory_order_relaxed); }

   private:
    std::atomic<std::uint64_t> count_ = 0;
  };

  // Signs of life inside a collective, which tell a slow rank from a stuck one: how often it has moved data, and how
  // often it has looked for what it awaits.
  counter advances, polls;

  std::atomic<int> awaited_peer = -1;  // the peer, while the user's thread sleeps in a send or a receive

  // The user's thread calls the first before each such sleep, and the second when its wait ends. They take a lock,
  // which a wait that never sleeps does not.
  [[gnu::cold]] void begin_message_wait(const p2p_args& args) {
    awaited_peer = std::max(args.peer, -1);
    const std::scoped_lock guard{wait_lock_};
    message_wait_ = {args, message_wait_ ? message_wait_->since : clock::now()};
  }
  [[gnu::cold]] void end_message_wait() {
    awaited_peer = -1;
    const std::scoped_lock guard{wait_lock_};
    message_wait_.reset();
  }
  [[nodiscard]] std::optional<blocked_message> message_wait() const {
    const std::scoped_lock guard{wait_lock_};
    return message_wait_;
  }

  void set_setup(std::optional<setup_call> call) {
    const std::scoped_lock guard{wait_lock_};
    setup_ = call;
  }
  [[nodiscard]] std::optional<setup_call> setup() const {
    const std::scoped_lock guard{wait_lock_};
    return setup_;
  }

 private:
  struct entry {
    std::array<std::atomic<std::uint64_t>, std::tuple_size_v<call_words>> header_words;
    std::atomic<std::uint64_t> signature;
    std::atomic<std::source_location> where;
  };

  [[nodiscard]] std::pair<call_header, std::source_location> read(std::uint64_t number) const {
    const entry& e = ring_[number % ring_.size()];
    call_words words{};
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = e.header_words[i].load(std::memory_order_acquire);
    return {std::bit_cast<call_header>(words), e.where.load(std::memory_order_acquire)};
  }

  call_sequence last_;
  std::atomic<std::uint64_t> made_ = 0, finished_ = 0;
  counter call_bytes_;
  std::atomic<std::uint64_t> messages_ = 0, message_bytes_ = 0;
  std::atomic<interval::rep> waited_ = 0;
  std::array<entry, 256> ring_;  // more calls than a rank can get ahead of another without announcing them
  rank_labels labels_;
  mutable std::mutex wait_lock_;
  std::optional<blocked_message> message_wait_;
  std::optional<setup_call> setup_;
};

}  // namespace rondo::detail
