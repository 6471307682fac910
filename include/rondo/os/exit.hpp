// What rondo does when the process exits. It lets objects that were never destroyed finish their work, and turns exit
// status 0 into a failure if the program was never told of an error.
#pragma once

#include <sysexits.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <optional>
#include <rondo/os/fork_safety.hpp>
#include <utility>
#include <vector>

namespace rondo::detail::os {

class exit_listener {
 public:
  // Other threads may still be using the object, and the exiting thread may itself be inside one of its member
  // functions.
  virtual void at_exit() noexcept = 0;

 protected:
  ~exit_listener() = default;
};

// The process's exit listeners and failure flag. A forked child starts with neither.
class exit_actions {
 public:
  // Never destroyed, since it is used during exit. `process_state::lock` guards it.
  static exit_actions& get() {
    static auto* const self = new exit_actions;
    return *self;
  }

  void add(std::weak_ptr<exit_listener> listener) {
    const std::scoped_lock guard{process_state::get().lock};
    reset_if_forked();
    if (listeners_.size() == listeners_.capacity()) {
      std::erase_if(listeners_, [](const std::weak_ptr<exit_listener>& l) { return l.expired(); });
      listeners_.reserve(2 * listeners_.size());
    }
    listeners_.push_back(std::move(listener));
  }

  void run_listeners() {
    std::unique_lock guard{process_state::get().lock};
    reset_if_forked();
    const std::vector<std::weak_ptr<exit_listener>> all = std::exchange(listeners_, {});
    guard.unlock();
    for (const std::weak_ptr<exit_listener>& each : all)
      if (const std::shared_ptr<exit_listener> alive = each.lock()) alive->at_exit();
  }

  // Makes the process exit with EX_DATAERR (65) instead of 0. The program keeps running, so it can still save its work.
  [[gnu::cold]] void fail() {
    std::unique_lock guard{process_state::get().lock};
    reset_if_forked();
    if (std::exchange(failed_, true)) return;
    guard.unlock();
#ifdef __GLIBC__
    // glibc allows a handler to call exit again, which sets the new status and goes on with the remaining handlers.
    const auto replace_status = [](int status, void* /*context*/) {
      if (const int final_status = get().status_for(status); final_status != status) std::exit(final_status);
    };
    ::on_exit(replace_status, nullptr);
#else
    std::ignore = std::atexit([] {
      std::ignore = std::fflush(nullptr);
      if (get().status_for(0) != 0) std::_Exit(EX_DATAERR);
    });
#endif
  }

  [[nodiscard]] int status_for(int requested) {
    const std::scoped_lock guard{process_state::get().lock};
    reset_if_forked();
    return failed_ && requested % 256 == 0 ? EX_DATAERR : requested;
  }

  // For a process that ends with `_exit`. Returns the status to give that.
  int run(int status) {
    run_listeners();
    return status_for(status);
  }

 private:
  void reset_if_forked() {
    if (fork_guard_.inherited()) *this = {};
  }

  fork_guard fork_guard_;
  std::vector<std::weak_ptr<exit_listener>> listeners_;
  bool failed_ = false;
};

struct exit_hook {
  exit_hook() noexcept = default;
  exit_hook(const exit_hook&) = delete;
  exit_hook& operator=(const exit_hook&) = delete;
  ~exit_hook() { exit_actions::get().run_listeners(); }  // NOLINT(bugprone-exception-escape): only without memory
};

// It is constructed first, so it is destroyed after the program's own static objects and exit handlers, which may still
// make rondo calls.
[[gnu::init_priority(101)]] inline const exit_hook last_at_exit;

}  // namespace rondo::detail::os
