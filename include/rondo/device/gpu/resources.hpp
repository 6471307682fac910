// Owners for a GPU's memory, streams and events.
#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <rondo/core/error.hpp>
#include <rondo/device/gpu/vendor.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/os/thread.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace rondo::detail::gpu {

// Makes a device the thread's current one for a while. Selecting a device may give the process a context there, of some
// hundred MiB, so the library's own threads do not go back.
template <class V>
class selection {
 public:
  explicit selection(int device) : before_{V::current()}, changed_{device != before_} {
    if (changed_ && !V::select(device)) fail(errc::device, "cannot select GPU ", device);
  }
  selection(const selection&) = delete;
  selection& operator=(const selection&) = delete;
  ~selection() {
    if (changed_ && !os::thread::inside) V::select(before_);
  }

 private:
  int before_;
  bool changed_;
};

template <class V>
struct destroyer {
  void operator()(auto handle) const { V::destroy(handle); }
};

template <class V>
using owned_stream = std::unique_ptr<std::remove_pointer_t<typename V::stream>, destroyer<V>>;
template <class V>
using owned_event = std::unique_ptr<std::remove_pointer_t<typename V::event>, destroyer<V>>;

// A process's GPU memory. Freeing any waits for all its kernels, and a communicator's kernel may be waiting, through a
// peer, for the next call of the thread that frees. So while one may be running, memory is only set aside.
template <class V>
class heap {
 public:
  // Never destroyed, like the process's other tables.
  static heap& get() {
    static heap* const self = new heap;
    return *self;
  }

  // On the current device, with any contents. Null if there is none. It is `reusable` if no kernel and no other process
  // can touch it once its last owner has gone.
  os::mapping obtain(memory_kind kind, std::size_t bytes, bool reusable) {
    block wanted{.kind = kind, .device = V::current(), .bytes = bytes, .reusable = reusable};
    if (!take_spare(wanted)) give_back({}), wanted.first = V::allocate(kind, bytes);
    if (wanted.first == nullptr) return nullptr;
    os::mapping owner{wanted.first, [this, wanted](std::byte* /*first*/) { give_back(wanted); }};
    const std::scoped_lock guard{lock_};
    std::erase_if(live_, [](const std::weak_ptr<std::byte>& known) { return known.expired(); });
    live_.push_back(owner);
    return owner;
  }

  os::mapping require(memory_kind kind, std::size_t bytes, bool reusable) {
    os::mapping memory = obtain(kind, bytes, reusable);
    if (!memory)
      fail(errc::device, "cannot allocate ", bytes, " bytes of ", kind == memory_kind::pinned ? "pinned host" : "GPU",
           " memory");
    return memory;
  }

  // A share in what another rank of this process has obtained, or null.
  os::mapping share(const std::byte* first) {
    std::unique_lock guard{lock_};
    const std::vector<std::weak_ptr<std::byte>> all = live_;
    guard.unlock();  // this may become the last owner of one
    for (const std::weak_ptr<std::byte>& known : all)
      if (os::mapping owner = known.lock(); owner.get() == first) return owner;
    return nullptr;
  }

  // Of another process's memory. Null if it cannot be opened.
  os::mapping import(const memory_handle& handle) {
    const block opened{.first = V::import_memory(handle), .device = V::current(), .imported = true};
    if (opened.first == nullptr) return nullptr;
    return {opened.first, [this, opened](std::byte* /*first*/) { give_back(opened); }};
  }

  // While the result lives, nothing is freed if `busy` says so. Any thread may ask that.
  std::shared_ptr<void> hold(std::function<bool()> busy) {
    const std::scoped_lock guard{lock_};
    return {this, [held = holds_.insert(holds_.end(), std::move(busy))](heap* self) {
              std::unique_lock erasing{self->lock_};
              self->holds_.erase(held);
              erasing.unlock();
              self->give_back({});
            }};
  }

 private:
  struct block {
    std::byte* first = nullptr;
    memory_kind kind{};
    int device = 0;
    std::size_t bytes = 0;
    bool reusable = false, imported = false;
    os::birthmark born{};
  };

  bool take_spare(block& wanted) {
    const std::scoped_lock guard{lock_};
    const auto found = std::ranges::find_if(spare_, [&](const block& b) {
      return b.reusable && b.kind == wanted.kind && b.device == wanted.device && b.bytes == wanted.bytes;
    });
    if (found == spare_.end()) return false;
    wanted.first = found->first;
    spare_.erase(found);
    return true;
  }

  void give_back(const block& returned) noexcept try {
    if (returned.born.inherited()) return;
    std::unique_lock guard{lock_};
    if (returned.first != nullptr) spare_.push_back(returned);
    if (spare_.empty() || std::ranges::any_of(holds_, [](const auto& busy) { return busy(); })) return;
    const std::vector<block> all = std::exchange(spare_, {});
    guard.unlock();
    for (const block& b : all) {
      const selection<V> there{b.device};
      b.imported ? V::close_import(b.first) : V::release(b.kind, b.first);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The runtime has failed or is being unloaded, and the memory goes with it.
  }

  std::mutex lock_;
  std::vector<std::weak_ptr<std::byte>> live_;
  std::vector<block> spare_;
  std::list<std::function<bool()>> holds_;
};

}  // namespace rondo::detail::gpu
