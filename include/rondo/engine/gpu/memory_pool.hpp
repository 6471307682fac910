// The process's GPU memory and pinned memory: a caching allocator that knows when freeing is safe.
//
// Freeing waits for all of the process's kernels. A communicator's kernel may be waiting, through a peer, for the next
// call of the very thread that frees, which would deadlock. So while such a kernel may be running, released memory is
// only cached. Exported memory is also kept until its importers have closed it, since any other order is undefined.
#pragma once

#include <algorithm>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <rondo/device/gpu/resources.hpp>
#include <rondo/os/fork_safety.hpp>
#include <rondo/os/liveness_token.hpp>
#include <rondo/os/memory.hpp>
#include <utility>
#include <vector>

namespace rondo::detail::gpu {

// Whether a communicator has kernels that wait for peers. It is `unknown` once a graph holds some, because the library
// does not see a graph being launched.
enum class kernel_activity : std::uint8_t { idle, unknown, busy };

class memory_pool {
 public:
  // Each vendor's runtime has one. They are never destroyed, so that memory can still be released during `exit`.
  static memory_pool& of(const runtime& rt) {
    static auto& pools = *new std::list<memory_pool>;
    const std::scoped_lock guard{os::process_state::get().lock};
    for (memory_pool& pool : pools)
      if (&pool.rt_ == &rt) return pool;
    return pools.emplace_back(rt);
  }

  explicit memory_pool(const runtime& rt) : rt_{rt} {}

  // The memory is on the current device, and its contents are arbitrary. Pass `reusable` if no kernel and no other
  // process can touch it once its last owner has gone.
  os::mapping allocate(memory_kind kind, std::size_t bytes, bool reusable) {
    block wanted{.kind = kind, .device = rt_.current_device(), .bytes = bytes, .reusable = reusable};
    if (!take_cached(wanted)) wanted.address = allocate_new(kind, bytes);
    os::mapping owner{wanted.address, deleter{this, wanted}};
    const std::scoped_lock guard{lock_};
    std::erase_if(live_, [](const std::weak_ptr<std::byte>& known) { return known.expired(); });
    live_.push_back(owner);
    return owner;
  }

  // Shares the ownership of what another rank of this process has allocated. Returns null if that has been released.
  os::mapping share(const std::byte* address) {
    std::unique_lock guard{lock_};
    const std::vector<std::weak_ptr<std::byte>> live = live_;
    guard.unlock();  // the loop may drop the last owner of a block, whose deleter takes the lock
    for (const std::weak_ptr<std::byte>& known : live)
      if (os::mapping owner = known.lock(); owner.get() == address) return owner;
    return nullptr;
  }

  // Maps another process's memory. `token` is kept until it has been unmapped, which tells the exporter not to free it.
  os::mapping import(const ipc_handle& handle, const std::shared_ptr<os::liveness_token>& token) {
    const std::scoped_lock allocating{allocation_lock_};
    block imported{.device = rt_.current_device(), .import_token = token};
    std::byte* const address = rt_.import_memory(handle);
    imported.address = address;
    return {address, deleter{this, std::move(imported)}};
  }

  // The memory will not be freed while another process holds that token.
  void add_importer(const os::mapping& memory, const os::liveness_token::name& token) {
    const std::scoped_lock guard{lock_};
    std::get_deleter<deleter>(memory)->owned.importers.push_back(token);
  }

  // For memory that a kernel may still touch after its last owner has gone. Freeing is safe, since it waits for
  // kernels.
  void forbid_reuse(const os::mapping& memory) {
    const std::scoped_lock guard{lock_};
    std::get_deleter<deleter>(memory)->owned.reusable = false;
  }

  // While the result lives, the pool asks `activity` before it frees anything. It may do so from any thread.
  std::shared_ptr<void> add_user(std::function<kernel_activity()> activity) {
    const std::scoped_lock guard{lock_};
    return {this, [entry = users_.insert(users_.end(), std::move(activity))](memory_pool* self) {
              std::unique_lock erasing{self->lock_};
              self->users_.erase(entry);
              erasing.unlock();
              self->free_cached(kernel_activity::idle);
            }};
  }

 private:
  struct block {
    std::byte* address = nullptr;
    memory_kind kind{};
    int device = 0;
    std::size_t bytes = 0;
    bool reusable = false;
    std::shared_ptr<os::liveness_token> import_token{};  // set if the block is another process's
    std::vector<os::liveness_token::name> importers{};
    os::fork_guard origin{};
  };

  struct deleter {
    memory_pool* pool;
    block owned;

    void operator()(std::byte* /*address*/) noexcept try {
      if (owned.origin.inherited()) return;
      std::unique_lock guard{pool->lock_};
      pool->cached_.push_back(std::move(owned));
      guard.unlock();
      pool->free_cached(kernel_activity::idle);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // With no room to list it, the memory stays until the process ends.
    }
  };

  // If memory is short, it frees the cache even at the risk of waiting for a graph.
  std::byte* allocate_new(memory_kind kind, std::size_t bytes) {
    const auto attempt = [&](kernel_activity tolerated) {
      free_cached(tolerated);
      const std::scoped_lock allocating{allocation_lock_};
      return rt_.allocate(kind, bytes);
    };
    try {
      return attempt(kernel_activity::idle);
    } catch (const error&) {
      return attempt(kernel_activity::unknown);
    }
  }

  bool take_cached(block& wanted) {
    const std::scoped_lock guard{lock_};
    const auto match = std::ranges::find_if(cached_, [&](const block& b) {
      return b.reusable && b.kind == wanted.kind && b.device == wanted.device && b.bytes == wanted.bytes;
    });
    if (match == cached_.end()) return false;
    wanted.address = match->address;
    cached_.erase(match);
    return true;
  }

  // Frees every cached block that no process has mapped, unless some user is more active than `tolerated`.
  void free_cached(kernel_activity tolerated) noexcept try {
    std::unique_lock guard{lock_};
    const auto objects = [&](const std::function<kernel_activity()>& activity) { return activity() > tolerated; };
    if (cached_.empty() || std::ranges::any_of(users_, objects)) return;
    // NOLINTNEXTLINE(modernize-use-ranges): Clang 15, which builds this for some GPUs, cannot compile a subrange
    const auto first_unused = std::partition(cached_.begin(), cached_.end(), [](const block& b) {
      return std::ranges::any_of(b.importers, os::liveness_token::is_held);
    });
    const std::vector<block> unused{first_unused, cached_.end()};
    cached_.erase(first_unused, cached_.end());
    guard.unlock();
    for (const block& b : unused) {
      const device_guard selected{rt_, b.device};
      const std::scoped_lock allocating{allocation_lock_};
      if (b.import_token) {
        rt_.close_import(b.address);
      } else {
        rt_.release(b.kind, b.address);
      }
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The runtime has failed or is being unloaded, and the memory goes with it.
  }

  const runtime& rt_;
  std::mutex allocation_lock_;  // held around the runtime's calls that allocate and free; never with `lock_`
  std::mutex lock_;             // guards all below, and the blocks in the deleters
  std::vector<std::weak_ptr<std::byte>> live_;
  std::vector<block> cached_;
  std::list<std::function<kernel_activity()>> users_;
};

}  // namespace rondo::detail::gpu
