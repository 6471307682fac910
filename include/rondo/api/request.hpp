// What an async call returns.
#pragma once

#include <concepts>
#include <cstddef>
#include <exception>
#include <optional>
#include <ranges>
#include <rondo/api/entry_points.hpp>
#include <utility>
#include <vector>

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

  // Takes back a receive that no message has matched. If that returns true, the request has ended and nothing was
  // written. Otherwise the call goes on, as any other kind of call does.
  [[nodiscard("rondo: if cancel returns false, the call goes on and its message must be dealt with")]] bool cancel()
      const {
    return detail::entry::cancel_request(handle_);
  }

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

  static const request_handle& handle(const request& of) { return of.handle_; }
};

// Waits until one of the requests has ended, and returns its index. That request is then empty, and empty ones are
// passed over, so the result is nothing once all have been returned. A failure is thrown, and its request stays.
template <std::ranges::random_access_range Requests>
  requires std::convertible_to<std::ranges::range_reference_t<Requests>, request&>
[[nodiscard]] std::optional<std::size_t> wait_any(Requests&& requests) {
  std::vector<const detail::request_handle*> handles;
  handles.reserve(static_cast<std::size_t>(std::ranges::distance(requests)));
  for (const request& each : requests) handles.push_back(&detail::request_access::handle(each));
  const std::optional<std::size_t> index = detail::entry::find_ending_request(handles);
  if (index) {
    request& ending = std::ranges::begin(requests)[static_cast<std::ptrdiff_t>(*index)];
    ending.wait();
    static_cast<void>(ending = {});  // nvcc takes the assignment for a discarded request
  }
  return index;
}

}  // namespace rondo
