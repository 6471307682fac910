// A doorbell for any number of sleepers. Each listens first, then looks for what it waits for, and then sleeps.
#pragma once

#include <list>
#include <mutex>
#include <rondo/os/descriptor.hpp>

namespace rondo::detail::os {

class notifier {
 public:
  class waiter {
   public:
    [[gnu::cold]] explicit waiter(notifier& owner) : owner_{owner} {
      const std::scoped_lock guard{owner.lock_};
      if (owner.spare_.empty()) owner.spare_.emplace_back();
      bell_ = owner.spare_.begin();
      bell_->silence();
      owner.in_use_.splice(owner.in_use_.end(), owner.spare_, bell_);
    }
    waiter(const waiter&) = delete;
    waiter& operator=(const waiter&) = delete;
    [[gnu::cold]] ~waiter() {
      const std::scoped_lock guard{owner_.lock_};
      owner_.spare_.splice(owner_.spare_.end(), owner_.in_use_, bell_);
    }

    [[gnu::cold]] void sleep(poll_set set, interval limit) const {
      watch(set, bell_->fd());
      wait(set, limit);
    }

   private:
    notifier& owner_;
    std::list<doorbell>::iterator bell_;
  };

  [[gnu::cold, gnu::noinline]] void notify_all() {
    const std::scoped_lock guard{lock_};
    for (const doorbell& bell : in_use_) bell.ring();
  }

  [[gnu::cold]] void close() {
    const std::scoped_lock guard{lock_};
    spare_.clear();
  }

 private:
  std::mutex lock_;
  std::list<doorbell> in_use_, spare_;
};

}  // namespace rondo::detail::os
