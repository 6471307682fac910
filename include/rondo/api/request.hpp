// What an async call returns.
#pragma once

#include <exception>
#include <memory>
#include <rondo/engine/driver.hpp>
#include <utility>

namespace rondo {
namespace detail {
struct request_access;
}  // namespace detail

// The call's buffers belong to the library until the request has ended. It may outlive its communicator, and any one
// thread may use it. One that is default-constructed or moved from has ended well.
class [[nodiscard]] request {
 public:
  request() = default;
  request(request&&) noexcept = default;
  request& operator=(request other) noexcept {
    std::swap(owner_, other.owner_);
    std::swap(entry_, other.entry_);
    return *this;
  }

  // Waits, and leaves a failure for the communicator to report. During unwinding it first aborts the communicator,
  // because the peers' calls may never come.
  ~request() {  // NOLINT(bugprone-exception-escape): the backlog keeps what a call throws
    if ((ended() && !failed()) || owner_->born.inherited()) return;
    owner_->drop(entry_, std::uncaught_exceptions() > exceptions_);
  }

  // Whether the call has ended. It does not wait, and it throws if the call failed.
  [[nodiscard]] bool test() const {
    if (!ended()) {
      require_own();
      if (!owner_->members->health.holds_stream()) return false;
      owner_->wait(entry_);  // behind a GPU stream that is held, it ends only for a thread that takes its failure
    }
    if (failed()) {
      owner_->members->health.reported = true;
      std::rethrow_exception(entry_->failure);
    }
    return true;
  }

  // As `test`, but a failure is left for later. A binding asks this before it drops a request for its user.
  [[nodiscard]] bool ended() const noexcept { return !entry_ || entry_->done.load(std::memory_order_acquire); }

  void wait() const {
    if (test()) return;
    owner_->wait(entry_);
    std::ignore = test();
  }

 private:
  friend detail::request_access;

  [[nodiscard]] bool failed() const { return entry_ && entry_->failure; }  // once it has ended

  void require_own() const {
    if (owner_->born.inherited())
      detail::fail(errc::invalid_argument, "this request belongs to the process that forked this one");
  }

  std::shared_ptr<detail::async_interface> owner_;
  std::shared_ptr<detail::pending_ops> entry_;
  int exceptions_ = std::uncaught_exceptions();
};

struct detail::request_access {
  static request make(const comm_impl& s, std::shared_ptr<pending_ops> entry) {
    request made;
    made.owner_ = s.async_queue;
    made.entry_ = std::move(entry);
    return made;
  }
};

}  // namespace rondo
