// What an async call returns.
#pragma once

#include <exception>
#include <rondo/api/entry_points.hpp>
#include <utility>

namespace rondo {
namespace detail {
struct request_access;
}  // namespace detail

// The call's buffers belong to the library until the request has ended. It may outlive its communicator, and any one
// thread may use it. A request that is default-constructed or moved from has ended successfully.
class [[nodiscard]] request {
 public:
  request() = default;
  request(request&&) noexcept = default;
  request& operator=(request other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }

  // Waits, and leaves a failure for the communicator to report. During unwinding it first aborts the communicator,
  // because the peers' calls may never come.
  ~request() {  // NOLINT(bugprone-exception-escape): the async queue keeps what a call throws
    if (handle_.ops) detail::entry::drop_request(handle_, std::uncaught_exceptions() > exceptions_);
  }

  // Whether the call has ended. It does not wait, and it throws if the call failed.
  [[nodiscard]] bool test() const { return detail::entry::test_request(handle_); }

  // As `test`, but a failure is left for later. A binding asks this before it drops a request for its user.
  [[nodiscard]] bool ended() const noexcept { return detail::entry::request_ended(handle_); }

  void wait() const { detail::entry::wait_request(handle_); }

 private:
  friend detail::request_access;

  detail::request_handle handle_;
  int exceptions_ = std::uncaught_exceptions();
};

struct detail::request_access {
  // `Result` is a request, or void for a call that gives none.
  template <class Result>
  static Result make(request_handle&& handle) {
    if constexpr (!std::is_void_v<Result>) {
      request made;
      made.handle_ = std::move(handle);
      return made;
    }
  }
};

}  // namespace rondo
