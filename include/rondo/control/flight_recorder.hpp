// A rank's recent calls and their totals. The calling thread writes it with a few plain stores, and the control thread
// reads it.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <rondo/core/call_header.hpp>
#include <rondo/core/statistics.hpp>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

struct call_record {
  call_sequence sequence;
  std::string description;
  bool returned = false;  // it has ended, and not with an error
};

class flight_recorder {
 public:
  static constexpr std::uint64_t shown = 4;  // in a message

  [[gnu::always_inline]] void begin(const call_header& made, std::source_location where, std::uint64_t bytes) {
    call_bytes_.bump(bytes);
    last_ = next_sequence(last_, made);
    entry& e = ring_[last_.number % ring_.size()];
    e.header_words[0].store(made.shape(), std::memory_order_release);
    e.header_words[1].store(made.element_size, std::memory_order_release);
    e.header_words[2].store(made.count, std::memory_order_release);
    e.header_words[3].store(made.digest, std::memory_order_release);
    e.header_words[4].store(made.types, std::memory_order_release);
    e.signature.store(last_.signature, std::memory_order_release);
    e.where.store(where, std::memory_order_release);
    made_.store(last_.number, std::memory_order_release);
  }

  void end() { finished_.store(last_.number, std::memory_order_release); }

  // For the calling thread alone.
  [[nodiscard]] call_sequence current() const { return last_; }
  [[nodiscard]] std::pair<call_header, std::source_location> latest() const { return read(last_.number); }

  [[nodiscard]] std::uint64_t made() const { return made_.load(std::memory_order_acquire); }
  [[nodiscard]] std::uint64_t finished() const { return finished_.load(std::memory_order_acquire); }

  [[nodiscard]] bool in_a_call() const { return made() != finished(); }

  // As `finished`, but for the refused calls at the end, which have had no effect that a program could go back on.
  [[nodiscard]] std::uint64_t last_effective() const {
    const std::uint64_t last = finished();
    std::uint64_t number = last;
    while (number != 0 && last - number < ring_.size() - 1 && read(number).first.kind == collective::refused) --number;
    return number;
  }

  // Whether the last call has ended without showing that every other rank made the same calls.
  [[nodiscard, gnu::cold]] bool ended_unconfirmed() const {
    const std::uint64_t last = made();
    return last != 0 && last == finished() && !waits_for_all(read(last).first.kind);
  }

  // Up to `count` calls that end with number `last`, oldest first, as far as they are still here.
  [[nodiscard, gnu::cold]] std::vector<call_record> recent(std::uint64_t last, std::uint64_t count) const {
    std::vector<call_record> records;
    for (std::uint64_t number = last > count ? last - count + 1 : 1; number <= last; ++number) {
      const std::uint64_t signature = ring_[number % ring_.size()].signature.load(std::memory_order_acquire);
      const auto [what, where] = read(number);
      // Had any of those loads seen the entry's next use, `made` would now show that call's predecessor.
      if (made() + 1 < number + ring_.size())
        records.push_back({.sequence = {number, signature, {static_cast<std::uint32_t>(what.types)}},
                           .description = to_string(what, where),
                           .returned = number <= finished() && what.kind != collective::refused});
    }
    return records;
  }

  // These four for any thread.
  void count_message(std::uint64_t bytes) {
    messages_.fetch_add(1, std::memory_order_relaxed);
    message_bytes_.fetch_add(bytes, std::memory_order_relaxed);
  }
  void count_wait(interval length) { waited_.fetch_add(length.count(), std::memory_order_relaxed); }
  [[nodiscard]] interval waited() const { return interval{waited_.load(std::memory_order_relaxed)}; }
  [[nodiscard]] statistics totals() const { return {made(), messages_, call_bytes_.read() + message_bytes_, waited()}; }

  // Signs of life inside a call: it has moved on, or it has looked again for what it waits for.
  class tally {
   public:
    void bump(std::uint64_t by = 1) {
      count_.store(count_.load(std::memory_order_relaxed) + by, std::memory_order_relaxed);
    }
    [[nodiscard]] std::uint64_t read() const { return count_.load(std::memory_order_relaxed); }

   private:
    std::atomic<std::uint64_t> count_ = 0;
  } advances, polls;

  std::atomic<int> awaited_peer = -1;  // while the user's thread sleeps for a message

 private:
  struct entry {
    std::array<std::atomic<std::uint64_t>, std::tuple_size_v<call_words>> header_words;
    std::atomic<std::uint64_t> signature;
    std::atomic<std::source_location> where;
  };

  [[nodiscard, gnu::cold]] std::pair<call_header, std::source_location> read(std::uint64_t number) const {
    const entry& e = ring_[number % ring_.size()];
    call_words words{};
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = e.header_words[i].load(std::memory_order_acquire);
    return {std::bit_cast<call_header>(words), e.where.load(std::memory_order_acquire)};
  }

  call_sequence last_;
  std::atomic<std::uint64_t> made_ = 0, finished_ = 0;
  tally call_bytes_;
  std::atomic<std::uint64_t> messages_ = 0, message_bytes_ = 0;
  std::atomic<interval::rep> waited_ = 0;
  std::array<entry, 256> ring_;  // longer than a rank can run ahead of another without making a claim
};

}  // namespace rondo::detail
