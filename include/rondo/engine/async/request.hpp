// Starting calls that return early, and testing, waiting for and dropping their requests.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <rondo/engine/async/async_queue.hpp>
#include <tuple>
#include <utility>

namespace rondo::detail {

// Returns an empty handle for calls on a stream, which have no request.
inline request_handle submit_ops(const call_mode& mode, call_list calls) {
  comm_impl& comm = *mode.comm;
  comm.require_open();

  // Collectives alone meet an earlier failure when their turn comes. Messages and kernels start now, so they must not.
  if (!calls.messages.empty() || mode.stream)
    comm.check(!mode.stream && calls.collectives.empty() && only_receives(calls.messages));

  auto ops = std::make_shared<pending_ops>();
  ops->calls = std::move(calls);
  ops->timeout = mode.timeout;
  ops->has_request = mode.returns_request;
  ops->on_completion = mode.on_completion;
  if (mode.on_device) {
    comm.device->submit(ops, mode.stream);
  } else {
    if (comm.device && !ops->calls.collectives.empty()) predict_on_host(comm, ops->calls);
    async_queue::of(comm)->submit(ops);
  }
  if (!mode.returns_request) return {};
  return {comm.async_queue, std::move(ops)};
}

inline bool has_ended(const request_handle& request) noexcept {
  return !request.ops || request.ops->done.load(std::memory_order_acquire);
}

inline void require_own(const request_handle& request) {
  if (request.queue->fork_guard.inherited())
    fail(errc::invalid_argument, "this request belongs to the process that forked this one");
}

inline async_queue& queue_of(const request_handle& request) { return static_cast<async_queue&>(*request.queue); }

// Returns whether the request has ended, and throws its failure.
inline bool test(const request_handle& request) {
  if (!has_ended(request)) {
    require_own(request);
    if (!request.queue->state->health.holds_stream()) return false;

    // A failed call is holding a GPU stream. The request ends only once a thread waits to be given that failure.
    request.queue->wait(request.ops);
  }
  if (request.ops && request.ops->failure) {
    request.queue->state->health.reported = true;
    std::rethrow_exception(request.ops->failure);
  }
  return true;
}

inline void wait(const request_handle& request) {
  if (test(request)) return;
  request.queue->wait(request.ops);
  std::ignore = test(request);
}

inline bool cancel(const request_handle& request) {
  if (has_ended(request)) return false;
  require_own(request);
  if (!queue_of(request).withdraw(*request.ops)) return false;
  wait(request);
  return true;
}

inline void drop(const request_handle& request, bool unwinding) {
  const bool succeeded = has_ended(request) && !request.ops->failure;
  if (!succeeded && !request.queue->fork_guard.inherited()) request.queue->drop(request.ops, unwinding);
}

// For a blocking call that needs the async queue's threads.
inline void submit_and_wait(comm_impl& comm, interval timeout, bool on_device, call_list calls) {
  const request_handle request = submit_ops(
      {.comm = &comm, .timeout = timeout, .on_device = on_device, .returns_request = true}, std::move(calls));
  try {
    wait(request);
  } catch (...) {
    drop(request, true);
    throw;
  }
}

}  // namespace rondo::detail
