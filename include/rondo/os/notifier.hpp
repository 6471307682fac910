// Wakes any number of threads that sleep in poll(), like a condition variable that can be combined with sockets. To
// lose no wake-up, a thread first constructs a `waiter`, then checks its condition, and then sleeps.
#pragma once

#include <list>
#include <mutex>
#include <rondo/os/descriptor.hpp>

namespace rondo::detail::os {

class notifier {
 public:
  // Borrows an eventfd from the notifier's pool while it lives.
  class waiter {
   public:
    explicit waiter(notifier& owner) : owner_{owner} {
      const std::scoped_lock guard{owner.lock_};
      if (owner.spare_.empty()) owner.spare_.emplace_back();
      event_ = owner.spare_.begin();
      event_->reset();
      owner.in_use_.splice(owner.in_use_.end(), owner.spare_, event_);
    }
    waiter(const waiter&) = delete;
    waiter& operator=(const waiter&) = delete;
    ~waiter() {
      const std::scoped_lock guard{owner_.lock_};
      owner_.spare_.splice(owner_.spare_.end(), owner_.in_use_, event_);
    }

    // Returns when something in `set` is ready, after `limit`, or if `notify_all` was called since this waiter was
    // made.
    void sleep(poll_set set, interval limit) const {
      watch(set, event_->fd());
      wait(set, limit);
    }

   private:
    notifier& owner_;
    std::list<event_fd>::iterator event_;
  };

  [[gnu::cold, gnu::noinline]] void notify_all() {
    const std::scoped_lock guard{lock_};
    for (const event_fd& event : in_use_) event.signal();
  }

  // Closes the pooled descriptors that no waiter is using.
  void close() {
    const std::scoped_lock guard{lock_};
    spare_.clear();
  }

 private:
  std::mutex lock_;
  std::list<event_fd> in_use_, spare_;
};

}  // namespace rondo::detail::os
