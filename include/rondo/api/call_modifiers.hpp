// The objects that say how a call runs: `within`, then `async` or `on`, then `batch`; or `plan`, which only describes
// the call. Each has all the calls, and refers to its communicator, which must outlive it.
#pragma once

#include <concepts>
#include <cstddef>
#include <memory>
#include <rondo/api/entry_points.hpp>
#include <rondo/api/request.hpp>
#include <rondo/api/sizing_calls.hpp>
#include <rondo/core/validate.hpp>
#include <source_location>
#include <string>
#include <type_traits>
#include <utility>

namespace rondo {
namespace detail {

template <class Device>
inline constexpr bool is_gpu = !std::same_as<Device, device::cpu>;

// A time that is no timeout becomes zero, which the call then refuses.
inline interval to_timeout(duration given) { return is_positive(given) ? to_interval(given) : interval{}; }

// A call on host memory is validated here and not in the engine. With the collective and the element type as constants
// that costs next to nothing, whereas the engine would take some 20 ns.
template <class Device, collective Kind>
[[gnu::always_inline]] inline void run_blocking(comm_impl& comm, int rank, int size, const arguments& args,
                                                std::source_location where, const interval* timeout = nullptr) {
  if constexpr (!is_gpu<Device>) {
    if (args.packed_in != nullptr || args.packed_out != nullptr)
      return entry::run_packed(comm, {Kind, entry::dispatch<Kind>, args, where}, timeout);
    call_header header = make_header(Kind, args, rank, size);
    coll_args buffers = make_args(header, args, rank);
    arg_error bad = timeout != nullptr ? check_timeout(*timeout) : arg_error{};
    if (!bad) bad = validate(header, buffers, args, rank, size);
    if (bad) entry::refuse_blocking(comm, header, bad, where);
    entry::run<Kind>(comm, words_of(header), buffers, buffers.all_bytes(size), where, timeout);
  } else {
    entry::run_on_device(comm, {Kind, entry::dispatch<Kind>, args, where}, timeout);
  }
}

// A call that runs after its arguments have gone needs its own copy of the user's operator.
template <collective Kind, class Callable>
erased_call call_for_later(const arguments& args, Callable callable, std::source_location where) {
  erased_call call{Kind, entry::dispatch<Kind>, args, where};
  if constexpr (std::is_pointer_v<Callable>)
    call.op = std::make_shared<std::remove_cvref_t<decltype(*callable)>>(*callable);
  return call;
}

struct batch_deleter {
  void operator()(batch_impl* batch) const { entry::destroy_batch(batch); }
};
using batch_pointer = std::unique_ptr<batch_impl, batch_deleter>;

}  // namespace detail

// A batch's calls, which have been checked and fused once and can be run many times. `Result` is void, or a request.
template <class Result>
class [[nodiscard]] prepared_batch {
 public:
  // It reads and writes the buffers that the calls were given.
  Result run(std::source_location where = std::source_location::current()) {
    return detail::request_access::make<Result>(detail::entry::run_batch(impl_.get(), where));
  }

 private:
  template <class, class>
  friend class basic_batch;

  explicit prepared_batch(detail::batch_pointer impl) : impl_{std::move(impl)} {}

  detail::batch_pointer impl_;
};

// Collects calls, and sends nothing until it is run. `Result` is void, or a request.
template <class Device, class Result>
class [[nodiscard]] basic_batch : public detail::calls<basic_batch<Device, Result>, Device, void, true> {
 public:
  explicit basic_batch(detail::call_mode mode) : impl_{detail::entry::make_batch(std::move(mode))} {}

  // Afterwards the batch is empty, and can be filled again.
  Result run(std::source_location where = std::source_location::current()) {
    return detail::request_access::make<Result>(detail::entry::run_batch(impl_.get(), where));
  }

  // Moves the calls into a batch that keeps them. It is local, and this batch is empty afterwards.
  prepared_batch<Result> prepare(std::source_location where = std::source_location::current()) {
    return prepared_batch<Result>{detail::batch_pointer{detail::entry::prepare_batch(impl_.get(), where)}};
  }

 private:
  friend detail::buffer_calls<basic_batch, Device, void, true>;

  template <detail::collective Kind>
  void issue(const detail::arguments& args, auto callable, std::source_location where) const {
    detail::entry::add_to_batch(impl_.get(), detail::call_for_later<Kind>(args, callable, where));
  }

  void issue_messages(const detail::p2p_args& receive, const detail::p2p_args& send) const {
    detail::entry::add_messages_to_batch(impl_.get(), receive, send);
  }

  detail::batch_pointer impl_;
};

namespace detail {

// Its calls return at once. `Result` is a request, or void on a stream.
template <class Device, class Result>
class [[nodiscard]] deferred_calls : public calls<deferred_calls<Device, Result>, Device, Result, true> {
 public:
  explicit deferred_calls(call_mode mode) : mode_{std::move(mode)} { mode_.returns_request = !std::is_void_v<Result>; }

  [[nodiscard]] basic_batch<Device, Result> batch() const { return basic_batch<Device, Result>{mode_}; }

 private:
  friend class buffer_calls<deferred_calls, Device, Result, true>;

  template <collective Kind>
  Result issue(const arguments& args, auto callable, std::source_location where) const {
    return request_access::make<Result>(entry::submit(mode_, call_for_later<Kind>(args, callable, where)));
  }

  Result issue_messages(const p2p_args& receive, const p2p_args& send) const {
    return request_access::make<Result>(entry::submit_messages(mode_, receive, send));
  }

  call_mode mode_;
};

}  // namespace detail

// Its calls advance in the background.
template <class Device>
using async_calls = detail::deferred_calls<Device, request>;

// Its calls are ordered with a GPU stream's other work.
template <class Device>
using stream_calls = detail::deferred_calls<Device, void>;

// Its calls have a timeout of their own.
template <class Device>
class [[nodiscard]] timed_calls : public detail::calls<timed_calls<Device>, Device, void, false> {
 public:
  timed_calls(detail::comm_impl& comm, detail::interval timeout) : comm_{&comm}, timeout_{timeout} {}

  [[nodiscard]] async_calls<Device> async(detail::completion_callback on_completion = {}) const {
    detail::call_mode with_callback = mode();
    with_callback.on_completion = std::move(on_completion);
    return async_calls<Device>{std::move(with_callback)};
  }
  template <std::same_as<Device> Gpu = Device>
  [[nodiscard]] stream_calls<Device> on(typename Gpu::stream stream) const {
    detail::call_mode on_stream = mode();
    on_stream.stream = stream;
    return stream_calls<Device>{std::move(on_stream)};
  }
  [[nodiscard]] basic_batch<Device, void> batch() const { return basic_batch<Device, void>{mode()}; }

 private:
  friend detail::buffer_calls<timed_calls, Device, void, false>;

  [[nodiscard]] int rank() const { return detail::entry::rank(*comm_); }
  [[nodiscard]] int size() const { return detail::entry::size(*comm_); }
  [[nodiscard]] detail::call_mode mode() const { return {comm_, timeout_, detail::is_gpu<Device>}; }

  template <detail::collective Kind>
  [[gnu::always_inline]] void issue(const detail::arguments& args, auto /*callable*/,
                                    std::source_location where) const {
    detail::run_blocking<Device, Kind>(*comm_, rank(), size(), args, where, &timeout_);
  }

  void issue_messages(const detail::p2p_args& receive, const detail::p2p_args& send) const {
    detail::entry::sendrecv(*comm_, receive, send, timeout_, detail::is_gpu<Device>);
  }

  detail::comm_impl* comm_;
  detail::interval timeout_;
};

// Its calls send nothing and touch no buffer. Each returns how the communicator would run it, one line for each stage.
template <class Device>
class [[nodiscard]] planned_calls : public detail::calls<planned_calls<Device>, Device, std::string, true> {
 public:
  explicit planned_calls(detail::comm_impl& comm) : comm_{&comm} {}

 private:
  friend detail::buffer_calls<planned_calls, Device, std::string, true>;

  template <detail::collective Kind>
  [[nodiscard]] std::string issue(const detail::arguments& args, auto /*callable*/, std::source_location where) const {
    return detail::entry::describe_plan(*comm_, {Kind, nullptr, args, where});
  }

  [[nodiscard]] std::string issue_messages(const detail::p2p_args& receive, const detail::p2p_args& send) const {
    return detail::entry::describe_messages(*comm_, receive, send);
  }

  detail::comm_impl* comm_;
};

}  // namespace rondo
