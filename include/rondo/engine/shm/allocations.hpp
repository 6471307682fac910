// The memory that a host's ranks have allocated together. One region holds every rank's share. A rank maps all of it to
// reach the others, and its own share once more for its user, so that it can take that back from them.
//
// Regions lie one after another in one sparse file, so that an array costs no descriptor.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <iterator>
#include <memory>
#include <mutex>
#include <rondo/os/fork_safety.hpp>
#include <rondo/os/memory.hpp>
#include <set>
#include <utility>

namespace rondo::detail {

// Where a buffer lies, in terms that every rank understands.
struct whereabouts {
  std::uint64_t region = 0;  // none
  std::uint64_t offset = 0;
};

class allocations {
 public:
  [[nodiscard]] bool any() const { return made_ != 0; }

  // Whether the present file can grow by a region, if no rank's files may be longer than `limit`.
  [[nodiscard]] bool has_room(std::size_t total, std::size_t limit) const {
    return file_ && file_bytes_ + total <= limit;
  }

  [[gnu::cold]] void start_file(os::descriptor file) {
    file_ = std::make_shared<const os::descriptor>(std::move(file));
    file_bytes_ = 0;
  }

  // This rank's share is so many `bytes` from `offset`. Freeing it returns its pages at once, although the peers still
  // have them mapped. Every rank grows the file, and none starts on the next region before all have this one.
  [[gnu::cold]] os::mapping add(std::size_t total, std::size_t offset, std::size_t bytes) {
    const std::size_t start = std::exchange(file_bytes_, file_bytes_ + total);
    os::resize_memory(*file_, file_bytes_);
    const auto made = std::make_shared<region>(++made_, file_, start, total, offset, bytes);
    forget_freed(address_of(made->own.get()), bytes);
    all_.insert({address_of(made->own.get()), made.get(), made, bytes});
    return {made, made->own.get()};
  }

  [[nodiscard]] whereabouts find(const std::byte* data, std::size_t bytes) const {
    const region* const r = holding(data, bytes);
    return r == nullptr ? whereabouts{} : whereabouts{r->id, r->offset_of(data)};
  }

  // Where a region starts that `find` has found this buffer in.
  [[nodiscard]] std::byte* start_of_region(const std::byte* data, std::size_t bytes) const {
    return holding(data, bytes)->whole.get();
  }

  // From now on no peer's writing shows in this buffer.
  [[gnu::cold]] void take_back(std::byte* data, std::size_t bytes) const {
    if (const region* const r = holding(data, bytes))
      os::make_private(data, bytes, *r->file, r->start + r->offset_of(data));
  }

 private:
  struct region {
    [[gnu::cold]] region(std::uint64_t number, std::shared_ptr<const os::descriptor> memory, std::size_t in_file,
                         std::size_t total, std::size_t at, std::size_t length)
        : id{number},
          file{std::move(memory)},
          start{in_file},
          offset{at},
          bytes{length},
          whole{os::map_shared(*file, total, start)},
          own{os::map(bytes, MAP_SHARED, file->get(), start + offset)} {
      const std::scoped_lock guard{born.owner().lock};
      born.owner().copied_on_fork.emplace(
          own.get(), os::process_state::shared_range{bytes, file->get(), static_cast<off_t>(start + offset)});
    }
    region(const region&) = delete;
    region& operator=(const region&) = delete;
    ~region() {
      if (born.inherited()) return;
      std::unique_lock guard{born.owner().lock};
      born.owner().copied_on_fork.erase(own.get());
      guard.unlock();
      ::madvise(whole.get() + offset, bytes, MADV_REMOVE);
    }

    [[nodiscard]] std::size_t offset_of(const std::byte* data) const {
      return offset + static_cast<std::size_t>(data - own.get());
    }

    std::uint64_t id;
    std::shared_ptr<const os::descriptor> file;
    std::size_t start, offset, bytes;
    os::mapping whole, own;
    os::fork_guard born;
  };

  // Another thread may free any region but those that the present call's buffers lie in.
  struct entry {
    std::uintptr_t first;  // of this rank's share
    const region* what;
    std::weak_ptr<region> alive;
    std::size_t bytes;
  };

  struct address_order {
    using is_transparent = void;
    static std::uintptr_t key(const entry& e) { return e.first; }
    static std::uintptr_t key(std::uintptr_t address) { return address; }
    bool operator()(const auto& a, const auto& b) const { return key(a) < key(b); }
  };

  static std::uintptr_t address_of(const std::byte* data) { return reinterpret_cast<std::uintptr_t>(data); }

  [[nodiscard]] const region* holding(const std::byte* data, std::size_t bytes) const {
    const auto after = all_.upper_bound(address_of(data));
    if (after == all_.begin()) return nullptr;
    const entry& e = *std::prev(after);
    const std::uintptr_t offset = address_of(data) - e.first;
    return offset < e.bytes && bytes <= e.bytes - offset && !e.alive.expired() ? e.what : nullptr;
  }

  // Those that lay where a new one does, and all of them each time that the table has doubled.
  [[gnu::cold]] void forget_freed(std::uintptr_t first, std::size_t bytes) {
    all_.erase(all_.lower_bound(first), all_.lower_bound(first + bytes));
    if (all_.size() < next_sweep_) return;
    std::erase_if(all_, [](const entry& e) { return e.alive.expired(); });
    next_sweep_ = 2 * all_.size();
  }

  std::shared_ptr<const os::descriptor> file_;
  std::size_t file_bytes_ = 0, next_sweep_ = 0;
  std::set<entry, address_order> all_;  // a std::map of these crashes ROCm 5's compiler
  std::uint64_t made_ = 0;
};

}  // namespace rondo::detail
