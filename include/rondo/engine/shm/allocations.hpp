// The memory that a host's ranks have allocated together. Each `allocate` makes one region, which holds every rank's
// array. A rank maps the whole region to reach the others' arrays. It maps its own array once more for its program, so
// that after a failure it can replace that mapping with private pages.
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
struct region_offset {
  std::uint64_t region = 0;  // zero if it lies in no region
  std::uint64_t offset = 0;
};

class allocations {
 public:
  [[nodiscard]] bool any() const { return regions_made_ != 0; }

  // Whether the present file can grow by a region, if no rank's files may be longer than `limit`.
  [[nodiscard]] bool has_room(std::size_t total, std::size_t limit) const {
    return file_ && file_bytes_ + total <= limit;
  }

  void start_file(os::descriptor file) {
    file_ = std::make_shared<const os::descriptor>(std::move(file));
    file_bytes_ = 0;
  }

  // Adds a region of `total` bytes, and returns this rank's array, which has `bytes` from `offset`. Freeing the array
  // returns its pages at once, although the peers still have them mapped. Every rank grows the file to the same size,
  // which is safe because none starts on the next region before all have this one.
  os::mapping add(std::size_t total, std::size_t offset, std::size_t bytes) {
    const std::size_t start = std::exchange(file_bytes_, file_bytes_ + total);
    os::resize_memory(*file_, file_bytes_);
    const auto added = std::make_shared<region>(++regions_made_, file_, start, total, offset, bytes);
    forget_freed(address_of(added->own.get()), bytes);
    by_address_.insert({address_of(added->own.get()), added.get(), added, bytes});
    return {added, added->own.get()};
  }

  [[nodiscard]] region_offset find(const std::byte* data, std::size_t bytes) const {
    const region* const found = region_of(data, bytes);
    return found == nullptr ? region_offset{} : region_offset{found->id, found->offset_of(data)};
  }

  // The start of the region that holds this buffer. `find` must have found one.
  [[nodiscard]] std::byte* start_of_region(const std::byte* data, std::size_t bytes) const {
    return region_of(data, bytes)->whole.get();
  }

  // From now on no peer's write shows in this buffer.
  void make_private(std::byte* data, std::size_t bytes) const {
    if (const region* const found = region_of(data, bytes))
      os::make_private(data, bytes, *found->file, found->start + found->offset_of(data));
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
      const std::scoped_lock guard{created_in.owner().lock};
      created_in.owner().copied_on_fork.emplace(
          own.get(), os::process_state::shared_range{bytes, file->get(), static_cast<off_t>(start + offset)});
    }
    region(const region&) = delete;
    region& operator=(const region&) = delete;
    ~region() {
      if (created_in.inherited()) return;
      std::unique_lock guard{created_in.owner().lock};
      created_in.owner().copied_on_fork.erase(own.get());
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
    os::fork_guard created_in;
  };

  // Another thread may free any region but those that the present call's buffers lie in. So an entry repeats the bounds
  // of the array, and a search reads the region only once the buffer is known to lie in it.
  struct entry {
    std::uintptr_t first;  // the address of this rank's array
    const region* target;
    std::weak_ptr<region> alive;
    std::size_t bytes;
  };

  struct address_order {
    using is_transparent = void;
    static std::uintptr_t key(const entry& item) { return item.first; }
    static std::uintptr_t key(std::uintptr_t address) { return address; }
    bool operator()(const auto& a, const auto& b) const { return key(a) < key(b); }
  };

  static std::uintptr_t address_of(const std::byte* data) { return reinterpret_cast<std::uintptr_t>(data); }

  [[nodiscard]] const region* region_of(const std::byte* data, std::size_t bytes) const {
    const auto after = by_address_.upper_bound(address_of(data));
    if (after == by_address_.begin()) return nullptr;
    const entry& item = *std::prev(after);
    const std::uintptr_t offset = address_of(data) - item.first;
    return offset < item.bytes && bytes <= item.bytes - offset && !item.alive.expired() ? item.target : nullptr;
  }

  // Drops the entries of freed arrays: those that lay where a new one does, and all each time the table has doubled.
  void forget_freed(std::uintptr_t first, std::size_t bytes) {
    by_address_.erase(by_address_.lower_bound(first), by_address_.lower_bound(first + bytes));
    if (by_address_.size() < next_sweep_) return;
    std::erase_if(by_address_, [](const entry& item) { return item.alive.expired(); });
    next_sweep_ = 2 * by_address_.size();
  }

  std::shared_ptr<const os::descriptor> file_;
  std::size_t file_bytes_ = 0, next_sweep_ = 0;
  std::set<entry, address_order> by_address_;  // a std::map of these crashes ROCm 5's compiler
  std::uint64_t regions_made_ = 0;
};

}  // namespace rondo::detail
