// A process's GPU memory, and the rules for when it may be freed.
//
// Freeing any waits for all of the process's kernels, and a communicator's kernel may be waiting, through a peer, for
// the next call of the thread that frees. So while one may be running, memory is only set aside. Memory that was
// exported is also kept until its importers have closed it, since any other order is undefined.
#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <rondo/device/gpu/resources.hpp>
#include <rondo/os/liveness_token.hpp>
#include <rondo/os/memory.hpp>
#include <shared_mutex>
#include <utility>
#include <vector>

namespace rondo::detail::gpu {

// Whether a communicator has kernels that wait for peers. Nobody sees a graph being launched, hence `perhaps`.
enum class activity : std::uint8_t { idle, perhaps, busy };

template <class V>
class memory_pool {
 public:
  // Never destroyed, like the process's other tables.
  static memory_pool& get() {
    static memory_pool* const self = new memory_pool;
    return *self;
  }

  // On the current device, with any contents. It is `reusable` if no kernel and no other process can touch it once its
  // last owner has gone.
  os::mapping obtain(memory_kind kind, std::size_t bytes, bool reusable) {
    block wanted{.kind = kind, .device = V::current(), .bytes = bytes, .reusable = reusable};
    if (!take_spare(wanted)) wanted.first = allocate(kind, bytes);
    os::mapping owner{wanted.first, deleter{wanted}};
    const std::scoped_lock guard{lock_};
    std::erase_if(live_, [](const std::weak_ptr<std::byte>& known) { return known.expired(); });
    live_.push_back(owner);
    return owner;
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

  // Opens another process's memory, and keeps `lease` until it has been closed again.
  os::mapping import(const memory_handle& handle, const std::shared_ptr<os::liveness_token>& lease) {
    const std::scoped_lock allocating{allocation_lock_};
    block opened{.device = V::current(), .lease = lease};
    std::byte* const first = opened.first = V::import_memory(handle);
    return {first, deleter{std::move(opened)}};
  }

  // The memory is not freed while another process holds that lease.
  void add_importer(const os::mapping& memory, const os::liveness_token::name& lease) {
    const std::scoped_lock guard{lock_};
    std::get_deleter<deleter>(memory)->owned.importers.push_back(lease);
  }

  // For memory that a kernel may still touch after its last owner has gone. Freeing it waits for that kernel.
  void forbid_reuse(const os::mapping& memory) {
    const std::scoped_lock guard{lock_};
    std::get_deleter<deleter>(memory)->owned.reusable = false;
  }

  // While the result lives, `ask` has a say in whether memory is freed. Any thread may call it.
  std::shared_ptr<void> consult(std::function<activity()> ask) {
    const std::scoped_lock guard{lock_};
    return {this, [entry = users_.insert(users_.end(), std::move(ask))](memory_pool* self) {
              std::unique_lock erasing{self->lock_};
              self->users_.erase(entry);
              erasing.unlock();
              self->free_spare(activity::idle);
            }};
  }

  // Allocating can wait for running kernels and hold up other threads' launches meanwhile. So ranks that are threads
  // take this while they launch kernels that wait for each other, at a time when a third rank may be allocating.
  [[nodiscard]] std::shared_lock<std::shared_mutex> pause_allocation() { return std::shared_lock{allocation_lock_}; }

 private:
  struct block {
    std::byte* first = nullptr;
    memory_kind kind{};
    int device = 0;
    std::size_t bytes = 0;
    bool reusable = false;
    std::shared_ptr<os::liveness_token> lease{};  // if it is imported
    std::vector<os::liveness_token::name> importers{};
    os::fork_guard born{};
  };

  struct deleter {
    block owned;

    void operator()(std::byte* /*first*/) noexcept try {
      if (owned.born.inherited()) return;
      memory_pool& self = get();
      std::unique_lock guard{self.lock_};
      self.spare_.push_back(std::move(owned));
      guard.unlock();
      self.free_spare(activity::idle);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // With no room to list it, the memory stays until the process ends.
    }
  };

  // Rather than fail, it risks waiting for a graph.
  std::byte* allocate(memory_kind kind, std::size_t bytes) {
    const auto attempt = [&](activity tolerated) {
      free_spare(tolerated);
      const std::scoped_lock allocating{allocation_lock_};
      return V::allocate(kind, bytes);
    };
    try {
      return attempt(activity::idle);
    } catch (const error&) {
      return attempt(activity::perhaps);
    }
  }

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

  void free_spare(activity tolerated) noexcept try {
    std::unique_lock guard{lock_};
    if (spare_.empty() || std::ranges::any_of(users_, [&](const auto& ask) { return ask() > tolerated; })) return;
    const auto unused = std::partition(spare_.begin(), spare_.end(), [](const block& b) {
      return std::ranges::any_of(b.importers, os::liveness_token::is_held);
    });
    const std::vector<block> all{unused, spare_.end()};
    spare_.erase(unused, spare_.end());
    guard.unlock();
    for (const block& b : all) {
      const device_guard<V> there{b.device};
      const std::scoped_lock allocating{allocation_lock_};
      if (b.lease) {
        V::close_import(b.first);
      } else {
        V::release(b.kind, b.first);
      }
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The runtime has failed or is being unloaded, and the memory goes with it.
  }

  std::shared_mutex allocation_lock_;
  std::mutex lock_;  // guards all below, and the blocks in the deleters
  std::vector<std::weak_ptr<std::byte>> live_;
  std::vector<block> spare_;
  std::list<std::function<activity()>> users_;
};

}  // namespace rondo::detail::gpu
