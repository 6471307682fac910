// A queue of posted receives, unexpected messages or the like, in which the oldest entry with a given key is found
// without a walk through all of them.
//
// A short queue is searched from its front, and reuses its nodes, so that the usual message allocates nothing. A long
// one has an index, until it is empty again.
#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <rondo/api/transport_policy.hpp>
#include <utility>

namespace rondo::detail {

struct match_key {
  std::uint64_t communicator = 0;
  std::uint32_t tag = 0;
  std::uint32_t number = 0;  // for a protocol that numbers its messages

  static match_key of(const transport::envelope& label, std::uint32_t number = 0) {
    return {label.communicator, label.tag, number};
  }
  auto operator<=>(const match_key&) const = default;
};

template <class T>
class match_queue {
  using index = std::multimap<match_key, void*>;  // to the entries; equal keys are in the order of their arrival

 public:
  struct entry : T {
    match_key key;
    index::iterator indexed_at;
    typename std::list<entry>::iterator self;  // NOLINT(readability-redundant-typename): for Clang 15
  };

  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  auto begin() { return entries_.begin(); }
  auto end() { return entries_.end(); }
  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }
  entry& back() { return entries_.back(); }

  entry& push(match_key key, T value) {
    if (spare_.empty()) spare_.emplace_back();
    entry& added = spare_.front();
    static_cast<T&>(added) = std::move(value);
    added.key = key;
    added.self = spare_.begin();
    entries_.splice(entries_.end(), spare_, added.self);
    if (!index_.empty() || entries_.size() > max_unindexed) [[unlikely]]
      extend_index();
    return added;
  }

  // The oldest entry with that key for which `suits` is true, or null.
  [[nodiscard]] entry* find(match_key key, auto suits) const {
    if (index_.empty()) [[likely]] {
      for (const entry& each : entries_)
        if (each.key == key && suits(each)) return &*each.self;
      return nullptr;
    }
    for (auto next = index_.lower_bound(key); next != index_.end() && next->first == key; ++next)
      if (auto* const each = static_cast<entry*>(next->second); suits(*each)) return each;
    return nullptr;
  }
  [[nodiscard]] entry* find(match_key key) const {
    return find(key, [](const entry& /*each*/) { return true; });
  }

  void erase(entry& gone) {
    if (!index_.empty()) [[unlikely]]
      index_.erase(gone.indexed_at);
    static_cast<T&>(gone) = {};
    spare_.splice(spare_.begin(), entries_, gone.self);
    if (spare_.size() > max_unindexed) spare_.pop_front();
  }

  void erase_if(auto is_meant) {
    for (auto next = entries_.begin(); next != entries_.end();)
      if (entry& each = *next++; is_meant(each)) erase(each);
  }

  void clear() {
    index_.clear();
    entries_.clear();
  }

 private:
  static constexpr std::size_t max_unindexed = 32;

  [[gnu::noinline]] void extend_index() {
    for (auto next = index_.empty() ? entries_.begin() : back().self; next != entries_.end(); ++next)
      next->indexed_at = index_.emplace(next->key, &*next);
  }

  std::list<entry> entries_, spare_;
  index index_;
};

// An entry of a queue of posted receives.
struct posted_transfer {
  transport::transfer* item = nullptr;
};

// Takes a receive out of such a queue, and returns whether it was there.
template <class T>
bool withdraw_from(match_queue<T>& posted, const transport::transfer& item) {
  auto* const found = posted.find(match_key::of(item.label), [&](const T& each) { return each.item == &item; });
  if (found != nullptr) posted.erase(*found);
  return found != nullptr;
}

// The oldest of the unexpected messages that a probe accepts. `label_of` gives an entry's envelope.
template <class T>
std::optional<transport::envelope> peek_into(const match_queue<T>& unexpected, const transport::message_filter& wanted,
                                             auto label_of) {
  if (wanted.tag) {
    const T* const found = unexpected.find({wanted.communicator, *wanted.tag});
    return found != nullptr ? std::optional{label_of(*found)} : std::nullopt;
  }
  for (const T& each : unexpected)
    if (wanted.accepts(label_of(each))) return label_of(each);
  return std::nullopt;
}

}  // namespace rondo::detail
