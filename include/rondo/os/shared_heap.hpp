// The heap behind rondo::allocator and `allocate`: memory that the other ranks of this host can map.
//
// It is a few arenas, each a sparse memfd at least as large as all before it. A block is a run of whole pages. An arena
// is never unmapped, so finding a buffer in the heap takes no lock, and a peer's mapping of it stays good.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <rondo/core/alignment.hpp>
#include <rondo/os/host.hpp>
#include <rondo/os/memory.hpp>
#include <set>
#include <utility>
#include <vector>

namespace rondo::detail::os {

// What peers may do to a block. A peer may write late, after the call has failed, and the only defence is to remap the
// block. So the program's own containers get blocks that peers only read.
enum class peer_access : std::uint8_t { read, write };

// A place in a rank's heap, in terms that its peers understand. Zero is no place.
struct heap_location {
  std::uint64_t arena : 8 = 0;  // the first is 1
  std::uint64_t writable : 1 = 0;
  std::uint64_t offset : 55 = 0;

  explicit operator bool() const { return arena != 0; }
};

class shared_heap {
 public:
  // A shorter array gains nothing from being read in place, and comes from malloc.
  static constexpr std::size_t min_block_bytes = 16 << 10;

  // Never destroyed: containers with static storage may outlive any other static object.
  static shared_heap& get() {
    static auto* const self = new shared_heap;
    return *self;
  }

  // As aligned_alloc, or calloc if `zeroed`. Where no memory can be shared, the result is ordinary memory.
  void* allocate(std::size_t bytes, std::size_t alignment, bool zeroed) noexcept {
    const bool suits = bytes >= min_block_bytes && alignment <= page_;
    if (void* const block = suits ? try_allocate(bytes, peer_access::read, zeroed) : nullptr) return block;
    void* memory = nullptr;
    if (::posix_memalign(&memory, std::max(alignment, alignof(std::max_align_t)), std::max<std::size_t>(bytes, 1)) != 0)
      return nullptr;
    return zeroed ? std::memset(memory, 0, bytes) : memory;
  }

  void free(void* memory) noexcept {
    if (!try_free(memory)) std::free(memory);
  }

  // Returns null if no arena can be made, as under a limit on descriptors, file sizes or address space.
  void* try_allocate(std::size_t bytes, peer_access access, bool zeroed) noexcept try {
    if (bytes > most_bytes_) return nullptr;
    bytes = round_up(std::max<std::size_t>(bytes, 1), page_);
    do {
      if (std::byte* const block = take(bytes, access, zeroed)) return block;  // NOLINT(misc-const-correctness)
    } while (add_arena(bytes, access));
    return nullptr;
  } catch (...) {
    return nullptr;
  }

  // Returns false, and does nothing, for memory that is not from an arena.
  bool try_free(void* memory) noexcept {
    if (arena_of(memory) == nullptr) return false;
    try {
      for (const extent& unused : retire(static_cast<std::byte*>(memory))) return_pages(unused);
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the block is then never used again
    }
    return true;
  }

  // Zero unless a block begins there.
  [[nodiscard]] std::size_t block_size(const void* memory) const {
    if (arena_of(memory) == nullptr) return 0;
    const std::scoped_lock guard{process_.heap_lock};
    const auto found = live_.find(static_cast<const std::byte*>(memory));
    return found != live_.end() ? found->second.bytes : 0;
  }

  // Where peers find this buffer, if they can.
  [[nodiscard]] heap_location find(const std::byte* data, std::size_t bytes) const {
    const arena* const home = arena_of(data);
    if (home == nullptr || home->created_in.inherited()) return {};
    const auto offset = static_cast<std::size_t>(data - home->memory.get());
    if (bytes > home->bytes - offset || (home->has_private_blocks && is_private(data))) return {};
    return {static_cast<std::uint8_t>(home - arenas_.data() + 1), home->access == peer_access::write ? 1U : 0U,
            offset & ((std::uint64_t{1} << 55) - 1)};
  }

  // Null if there is no such arena.
  [[nodiscard]] const descriptor* file_of(std::uint64_t number) const {
    return number != 0 && number <= arena_count_.load(std::memory_order_acquire) ? &arenas_[number - 1].file : nullptr;
  }

  // From now on no peer's write shows in this buffer, and peers are not told of its block again.
  void make_private(std::byte* data, std::size_t bytes) {
    const arena& home = *arena_of(data);
    const std::scoped_lock guard{process_.heap_lock};
    std::prev(live_.upper_bound(data))->second.is_private = true;
    home.has_private_blocks = true;
    os::make_private(data, bytes, home.file, static_cast<std::size_t>(data - home.memory.get()));
  }

 private:
  static constexpr std::size_t min_arena_bytes = 64 << 20;

  // Freed blocks keep their pages while they are this few, and no more than half of what is in use or this many bytes.
  // A program that allocates the same lengths in every step then takes no page faults, and nor do its peers.
  static constexpr std::size_t max_cached_blocks = 64, min_cache_bytes = 64 << 20;

  struct arena {
    mapping memory;
    std::size_t bytes = 0;
    peer_access access = peer_access::read;
    descriptor file;
    fork_guard created_in;  // in a forked child the arena is a private copy
    mutable std::atomic<bool> has_private_blocks = false;
  };

  struct extent {
    std::byte* first;
    std::size_t bytes;
    bool is_private = false;
  };

  [[nodiscard]] const arena* arena_of(const void* memory) const {
    for (std::size_t i = arena_count_.load(std::memory_order_acquire); i-- != 0;)
      if (reinterpret_cast<std::uintptr_t>(memory) - reinterpret_cast<std::uintptr_t>(arenas_[i].memory.get()) <
          arenas_[i].bytes)
        return &arenas_[i];
    return nullptr;
  }

  [[nodiscard, gnu::cold]] bool is_private(const std::byte* data) const {
    const std::scoped_lock guard{process_.heap_lock};
    const auto after = live_.upper_bound(data);
    return after == live_.begin() || std::prev(after)->second.is_private;
  }

  // A forked child makes arenas of its own, so that its blocks can be shared too.
  std::unique_lock<std::mutex> lock() {
    std::unique_lock guard{process_.heap_lock};
    if (!lists_of_.inherited()) return guard;
    lists_of_ = {};
    cached_.clear();
    free_.clear();
    free_by_length_ = {};
    cached_bytes_ = 0;
    return guard;
  }

  auto& by_length(peer_access access) { return free_by_length_[static_cast<std::size_t>(access)]; }

  // A cached block of just that length, or else the start of the shortest free extent that is long enough.
  std::byte* take(std::size_t bytes, peer_access access, bool zeroed) {
    const std::unique_lock guard = lock();
    std::byte* block = nullptr;
    const auto cached = zeroed ? cached_.end() : std::ranges::find(cached_, bytes, &extent::bytes);
    if (cached != cached_.end() && access == peer_access::read) {
      block = cached->first;
      cached_.erase(cached);
      cached_bytes_ -= bytes;
    } else {
      const auto fitting = by_length(access).lower_bound({bytes, nullptr});
      if (fitting == by_length(access).end()) return nullptr;
      const std::size_t spare = fitting->first - bytes;
      block = fitting->second;
      by_length(access).erase(fitting);
      free_.erase(block);
      if (spare != 0) add_free({block + bytes, spare});
    }
    live_.emplace(block, extent{block, bytes});
    live_bytes_ += bytes;
    return block;
  }

  // Takes a block out of use, and returns the extents whose pages must now go back to the system.
  std::vector<extent> retire(std::byte* first) {
    const std::unique_lock guard = lock();
    const auto found = live_.find(first);
    if (found == live_.end()) return {};
    const extent block = found->second;
    live_.erase(found);
    live_bytes_ -= block.bytes;
    if (const arena& home = *arena_of(first); home.access == peer_access::write || home.created_in.inherited())
      return {block};
    cached_.push_front(block);
    cached_bytes_ += block.bytes;
    std::vector<extent> evicted;
    while (cached_.size() > max_cached_blocks || cached_bytes_ > std::max(min_cache_bytes, live_bytes_ / 2)) {
      evicted.push_back(cached_.back());
      cached_.pop_back();
      cached_bytes_ -= evicted.back().bytes;
    }
    return evicted;
  }

  // It uses madvise and not fallocate, because that is what the registration caches of RDMA libraries watch. A block
  // that was made private is not used again, since its late writer may still come.
  void return_pages(const extent& unused) {
    const arena& home = *arena_of(unused.first);
    if (home.created_in.inherited()) {
      ::madvise(unused.first, unused.bytes, MADV_DONTNEED);
      return;
    }
    if (unused.is_private)
      std::ignore = ::mmap(unused.first, unused.bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, home.file.get(),
                           unused.first - home.memory.get());
    const bool is_removed = ::madvise(unused.first, unused.bytes, MADV_REMOVE) == 0;
    if (unused.is_private) return;
    if (!is_removed) std::memset(unused.first, 0, unused.bytes);  // as for pages that are locked
    const std::unique_lock guard = lock();
    add_free(unused);
  }

  // Joins the extent with its free neighbours in the same arena.
  void add_free(extent added) {
    const arena* const home = arena_of(added.first);
    const auto absorb = [&](auto neighbour) {
      if (arena_of(neighbour->first) != home) return;
      added = {std::min(added.first, neighbour->first), added.bytes + neighbour->second};
      by_length(home->access).erase({neighbour->second, neighbour->first});
      free_.erase(neighbour);
    };
    if (const auto next = free_.find(added.first + added.bytes); next != free_.end()) absorb(next);
    if (const auto next = free_.lower_bound(added.first); next != free_.begin())
      if (const auto before = std::prev(next); before->first + before->second == added.first) absorb(before);
    free_.emplace(added.first, added.bytes);
    by_length(home->access).emplace(added.bytes, added.first);
  }

  [[gnu::cold]] bool add_arena(std::size_t needed, peer_access access) {
    std::size_t bytes = min_arena_bytes;
    const std::size_t count = arena_count_.load(std::memory_order_acquire);
    for (std::size_t i = 0; i < count; ++i) bytes += arenas_[i].access == access ? arenas_[i].bytes : 0;
    bytes = std::min({std::max(bytes, needed), most_bytes_, file_size_limit()}) / page_ * page_;
    if (bytes < needed || count == arenas_.size()) return false;
    descriptor file = create_memory(bytes);
    mapping memory = map(bytes, MAP_SHARED, file.get());

    const std::unique_lock guard = lock();
    if (arena_count_ != count) return true;  // another thread has added one
    process_.copied_on_fork.emplace(memory.get(), process_state::shared_range{bytes, file.get()});
    arena& added = arenas_[count];
    added.memory = std::move(memory);
    added.bytes = bytes;
    added.access = access;
    added.file = std::move(file);
    added.created_in = {};
    arena_count_.store(count + 1, std::memory_order_release);
    add_free({added.memory.get(), bytes});
    return true;
  }

  std::size_t page_ = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  std::size_t most_bytes_ = memory_and_swap();
  std::array<arena, 64> arenas_;
  std::atomic<std::size_t> arena_count_ = 0;

  process_state& process_ = process_state::get();  // its `heap_lock` guards all below, so that a fork finds them whole
  fork_guard lists_of_;                            // the process whose arenas the cached and free extents lie in
  std::map<const std::byte*, extent> live_;
  std::deque<extent> cached_;                                                   // the latest first
  std::map<std::byte*, std::size_t> free_;                                      // all zeros, with no pages
  std::array<std::set<std::pair<std::size_t, std::byte*>>, 2> free_by_length_;  // the same, for each `peer_access`
  std::size_t live_bytes_ = 0, cached_bytes_ = 0;
};

}  // namespace rondo::detail::os
