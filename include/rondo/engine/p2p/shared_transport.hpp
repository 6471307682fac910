// The one transport that all of a job's communicators share, and the lock under which their threads take turns to use
// it.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <rondo/api/any_transport.hpp>
#include <rondo/os/notifier.hpp>
#include <rondo/os/thread.hpp>
#include <rondo/transport/loopback.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

// A protocol on top of the transport, for one communicator. It advances whenever the transport does, under its lock.
class protocol_layer {
 public:
  // Returns whether anything moved.
  virtual bool progress() = 0;

  // Like a transport's `cancel`. The layer gets no call afterwards. It adds the messages that it drops to the list.
  virtual void cancel(std::vector<unreceived_message>& unreceived) = 0;

 protected:
  ~protocol_layer() = default;
};

struct shared_transport {
  // Any waiting thread moves all communicators' messages, so one that has moved something wakes the sleepers. Needs the
  // lock.
  bool progress() {
    polled = true;
    bool moved = remote && remote->progress();
    for (const auto& [communicator, layer] : layers) moved |= layer->progress();
    if (moved) wake_sleepers();
    return moved;
  }

  [[nodiscard]] bool awaits_last_bytes() const { return remote && remote->awaits_last_bytes(); }

  void wake_sleepers() {
    if (sleepers != 0) [[unlikely]]
      wakeup.notify_all();
  }

  // The control thread calls this in each tick, so that messages move while the program computes. It never blocks on
  // the lock, and leaves `progress` to any thread that has called that since the last tick.
  void drain() {
    const std::unique_lock guard{lock, std::try_to_lock};
    if (!guard || !remote) return;
    remote->drain();
    if (!polled) progress();
    wake_sleepers();  // their transfers may have ended
    polled = false;
  }

  // Whether destroying the transport now would lose nothing that has been reported as sent.
  bool delivered() {
    const std::scoped_lock guard{lock};
    return !remote || remote->delivered();
  }

  // For `exit`. It is false if a signal handler has interrupted this very thread while that held the lock.
  bool can_be_locked() {
    for (const instant limit = clock::now() + 250ms; clock::now() < limit; os::sleep_for(100us))
      if (const std::unique_lock guard{lock, std::try_to_lock}) return true;
    return false;
  }

  // Cancels a communicator's transfers, so that nothing touches their buffers afterwards. Needs the lock.
  void cancel(std::uint64_t communicator) {
    to_self.cancel(communicator);
    if (remote) remote->cancel(communicator);
    for (const auto& [owner, layer] : layers)
      if (owner == communicator) layer->cancel(dropped_by_layers);
    std::erase_if(layers, [&](const auto& entry) { return entry.first == communicator; });
    wake_sleepers();
  }

  // Messages that no receive ever matched, in communicators that this rank has cancelled or that a peer has left.
  std::vector<unreceived_message> take_unreceived(int own_rank) {
    const std::scoped_lock guard{lock};
    std::vector<unreceived_message> all = std::exchange(dropped_by_layers, {});
    for (const transport::envelope& label : std::exchange(to_self.unreceived, {}))
      all.push_back({own_rank, true, label});
    if (!remote) return all;
    remote->drain();
    remote->take_unreceived(all);
    return all;
  }

  os::notifier wakeup;
  std::mutex lock;                        // guards all below, and every transfer that has been posted
  std::unique_ptr<any_transport> remote;  // null in a job of one
  loopback to_self;
  std::vector<std::pair<std::uint64_t, protocol_layer*>> layers;  // with their communicators
  std::vector<unreceived_message> dropped_by_layers;
  int waiters = 0, sleepers = 0;  // threads in `comm_endpoint::await`, and those of them that are asleep
  bool polled = false;            // `progress` has run since the last `drain`
};

}  // namespace rondo::detail
