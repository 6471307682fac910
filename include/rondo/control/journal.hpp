// A rank's recent calls. The calling thread writes it with a few plain stores, and the control thread reads it.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <rondo/core/call.hpp>
#include <source_location>
#include <string>
#include <vector>

namespace rondo::detail {

struct call_record {
  stamp place;
  std::string words;
};

class journal {
 public:
  [[gnu::always_inline]] void begin(const call& made, std::source_location where) {
    last_ = next_stamp(last_, made);
    entry& e = ring_[last_.number % ring_.size()];
    e.words[0].store(made.shape(), std::memory_order_release);
    e.words[1].store(made.element_size, std::memory_order_release);
    e.words[2].store(made.count, std::memory_order_release);
    e.words[3].store(made.digest, std::memory_order_release);
    e.signature.store(last_.signature, std::memory_order_release);
    e.where.store(where, std::memory_order_release);
    made_.store(last_.number, std::memory_order_release);
  }

  void end() { finished_.store(last_.number, std::memory_order_release); }

  // For the calling thread alone.
  [[nodiscard]] stamp current() const { return last_; }

  [[nodiscard]] std::uint64_t made() const { return made_.load(std::memory_order_acquire); }
  [[nodiscard]] std::uint64_t finished() const { return finished_.load(std::memory_order_acquire); }

  // Up to `count` calls that end with number `last`, oldest first, as far as they are still here.
  [[nodiscard, gnu::cold]] std::vector<call_record> recent(std::uint64_t last, std::uint64_t count) const {
    std::vector<call_record> records;
    for (std::uint64_t number = last > count ? last - count + 1 : 1; number <= last; ++number) {
      const entry& e = ring_[number % ring_.size()];
      call_words words{};
      for (std::size_t i = 0; i < words.size(); ++i) words[i] = e.words[i].load(std::memory_order_acquire);
      const std::uint64_t signature = e.signature.load(std::memory_order_acquire);
      const std::source_location where = e.where.load(std::memory_order_acquire);
      // Had any of those loads seen the entry's next use, `made` would now show that call's predecessor.
      if (made() + 1 < number + ring_.size())
        records.push_back({.place = {number, signature}, .words = spell(std::bit_cast<call>(words), where)});
    }
    return records;
  }

  // Signs of life inside a call: it has moved on, or it has looked again for what it waits for.
  class tally {
   public:
    void bump() { count_.store(count_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed); }
    [[nodiscard]] std::uint64_t read() const { return count_.load(std::memory_order_relaxed); }

   private:
    std::atomic<std::uint64_t> count_ = 0;
  } advances, polls;

 private:
  struct entry {
    std::array<std::atomic<std::uint64_t>, 4> words;
    std::atomic<std::uint64_t> signature;
    std::atomic<std::source_location> where;
  };

  stamp last_;
  std::atomic<std::uint64_t> made_ = 0, finished_ = 0;
  std::array<entry, 256> ring_;  // longer than a rank can run ahead of another without making a claim
};

}  // namespace rondo::detail
