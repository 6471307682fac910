// What a group's works share, and may keep after torch has dropped the group. It holds no Python object.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include "collectives.hpp"
#include "executor.hpp"

namespace rondo_torch {

// A communicator that may be given up while calls still refer to it.
class communicator_slot {
 public:
  explicit communicator_slot(shared_communicator world) : world_{std::move(world)} {}

  [[nodiscard]] shared_communicator find() const {
    const std::scoped_lock guard{lock_};
    return world_;
  }

  [[nodiscard]] shared_communicator get() const {
    shared_communicator world = find();
    if (!world) throw library_error{RONDO_INVALID_ARGUMENT, "rondo: this process group has been destroyed"};
    return world;
  }

  shared_communicator take() {
    const std::scoped_lock guard{lock_};
    return std::move(world_);
  }

  void abort(const char* reason) const {
    if (const shared_communicator world = find()) library.abort(world.get(), reason);
  }

  // Held by whoever starts a message or a call on a stream, which only one thread at a time may do.
  std::mutex starting;

 private:
  mutable std::mutex lock_;
  shared_communicator world_;
};

struct group {
  group(group_shape place, std::shared_ptr<group_info> about, shared_communicator for_host, shared_communicator for_gpu)
      : shape{place},
        info{std::move(about)},
        host{std::make_shared<communicator_slot>(std::move(for_host))},
        gpu{std::move(for_gpu)},
        queue{std::make_shared<executor>([slot = host](const char* reason) { slot->abort(reason); })} {}

  const group_shape shape;
  const std::shared_ptr<group_info> info;
  const std::shared_ptr<communicator_slot> host;
  communicator_slot gpu;  // empty unless GPU tensors run on rondo's kernels
  const std::shared_ptr<executor> queue;
  std::atomic<int> pending_sends = 0;
};

using group_pointer = std::shared_ptr<group>;

}  // namespace rondo_torch
