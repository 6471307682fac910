// The memory that a host's ranks have allocated together. One region holds every rank's share. A rank maps all of it to
// reach the others, and its own share once more for its user, so that it can take that back from them.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <memory>
#include <rondo/os/memory.hpp>
#include <rondo/os/process.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

// Where a buffer lies, in terms that every rank understands.
struct whereabouts {
  std::uint64_t region = 0;  // none
  std::uint64_t offset = 0;
};

class allocations {
 public:
  [[nodiscard]] bool any() const { return made_ != 0; }

  // This rank's share is so many `bytes` from `offset`. Freeing it returns its pages at once, although the peers still
  // have them mapped.
  [[gnu::cold]] os::mapping add(os::descriptor file, std::size_t total, std::size_t offset, std::size_t bytes) {
    const auto made = std::make_shared<region>(++made_, std::move(file), total, offset, bytes);
    std::erase_if(all_, [](const entry& e) { return e.alive.expired(); });
    all_.push_back({made.get(), made, made->own.get(), bytes});
    return {made, made->own.get()};
  }

  [[nodiscard]] whereabouts find(const std::byte* data, std::size_t bytes) const {
    const region* const r = holding(data, bytes);
    return r == nullptr ? whereabouts{} : whereabouts{r->id, r->offset + static_cast<std::size_t>(data - r->own.get())};
  }

  // Where a region starts that `find` has found this buffer in.
  [[nodiscard]] std::byte* start_of_region(const std::byte* data, std::size_t bytes) const {
    return holding(data, bytes)->whole.get();
  }

  // From now on no peer's writing shows in this buffer.
  [[gnu::cold]] void take_back(std::byte* data, std::size_t bytes) const {
    if (const region* const r = holding(data, bytes)) os::make_private(data, bytes, r->file, find(data, bytes).offset);
  }

 private:
  struct region {
    [[gnu::cold]] region(std::uint64_t number, os::descriptor memory, std::size_t total, std::size_t at,
                         std::size_t length)
        : id{number},
          file{std::move(memory)},
          offset{at},
          bytes{length},
          whole{os::map_shared(file, total)},
          own{os::map(bytes, MAP_SHARED, file.get(), offset)} {}
    region(const region&) = delete;
    region& operator=(const region&) = delete;
    ~region() {
      if (!born.inherited()) ::madvise(whole.get() + offset, bytes, MADV_REMOVE);
    }

    std::uint64_t id;
    os::descriptor file;
    std::size_t offset, bytes;
    os::mapping whole, own;
    os::birthmark born;
  };

  // Another thread may free any region but those that the present call's buffers lie in.
  struct entry {
    const region* what;
    std::weak_ptr<region> alive;
    const std::byte* first;
    std::size_t bytes;
  };

  [[nodiscard]] const region* holding(const std::byte* data, std::size_t bytes) const {
    for (const entry& e : all_) {
      const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(data) - reinterpret_cast<std::uintptr_t>(e.first);
      if (offset < e.bytes && bytes <= e.bytes - offset && !e.alive.expired()) return e.what;
    }
    return nullptr;
  }

  std::vector<entry> all_;
  std::uint64_t made_ = 0;
};

}  // namespace rondo::detail
