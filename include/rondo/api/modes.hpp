// The ways to say how a call runs: `within`, then `async` or `on`, then `batch`. Each has all the calls, and refers to
// its communicator, which must outlive it.
#pragma once

#include <exception>
#include <memory>
#include <rondo/api/calls.hpp>
#include <rondo/api/request.hpp>
#include <rondo/engine/async/overlap_checker.hpp>
#include <source_location>
#include <string>
#include <type_traits>
#include <utility>

namespace rondo {
namespace detail {

// What has been said in front of a call.
struct mode {
  comm_impl* engine;
  interval timeout;
  completion_callback on_completion{};
  any_stream stream{};

  // `Result` is a request, or void for calls on a stream.
  template <class Device, class Result>
  Result submit(op_group calls) const {
    engine->require_open();
    if (!calls.messages.empty() || stream)
      engine->check(!stream && calls.collectives.empty() && only_receives(calls.messages));
    auto entry = std::make_shared<pending_ops>();
    entry->calls = std::move(calls);
    entry->timeout = timeout;
    entry->has_request = !std::is_void_v<Result>;
    entry->on_completion = on_completion;
    driver<Device>::submit(*engine, entry, stream);
    if constexpr (!std::is_void_v<Result>) return request_access::make(*engine, std::move(entry));
  }
};

// A batch's calls. Throwing them away is most likely a forgotten `run`, unless something has gone wrong meanwhile.
class unrun_calls {
 public:
  explicit unrun_calls(const comm_impl& s) : job_{s.job()}, members_{s.members()} {}
  unrun_calls(unrun_calls&&) noexcept = default;
  unrun_calls& operator=(unrun_calls other) noexcept {
    std::swap(calls, other.calls);
    std::swap(job_, other.job_);
    std::swap(members_, other.members_);
    return *this;
  }
  ~unrun_calls() {
    if (members_ && !calls.empty()) warn();
  }

  // A batch is kept and filled again, so it easily outlives a communicator that `shrink` has replaced.
  void require_communicator() const {
    if (!members_ || members_->destroyed)
      fail(errc::invalid_argument,
           "this batch has been moved from, or its communicator has been destroyed or replaced");
  }

  op_group calls;

 private:
  [[gnu::cold, gnu::noinline]] void warn() const noexcept try {
    if (std::uncaught_exceptions() > exceptions_ || members_->health.failed() || fork_guard_.inherited()) return;
    job_->config.log(log_level::warning, text(members_->name(members_->rank), " never ran a batch with ",
                                              calls.to_string(), "\nA batch sends nothing until its run() is called."));
  } catch (...) {  // NOLINT(bugprone-empty-catch): from on_log
  }

  std::shared_ptr<const job_context> job_;
  std::shared_ptr<const comm_state> members_;
  os::fork_guard fork_guard_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace detail

// Collects calls, and sends nothing until it is run. `Result` is void, or a request. Whatever it refuses
// takes a number, a message too, since this rank's next batch must not pair up with the others' present one.
template <class Device, class Result>
class [[nodiscard]] basic_batch : public detail::calls<basic_batch<Device, Result>, Device, void, true> {
 public:
  explicit basic_batch(detail::mode how) : how_{std::move(how)}, unrun_{*how_.engine} {}

  // Afterwards the batch is empty, and can be filled again.
  Result run(std::source_location where = std::source_location::current()) {
    unrun_.require_communicator();
    detail::comm_impl& s = *how_.engine;
    detail::op_group all = std::exchange(unrun_.calls, {});
    std::string complaint = buffers_.take_complaint();
    for (const detail::arg_error found : {detail::check_timeout(how_.timeout), all.excess(s)})
      if (found) complaint = explain(found);
    if (!complaint.empty()) s.refuse_async(where, detail::text("the batch", detail::to_string(where), ": ", complaint));

    if (!std::is_void_v<Result> || how_.stream) return how_.submit<Device, Result>(std::move(all));
    if (all.messages.empty()) {
      s.drain_async();
      s.with_wait_options({how_.timeout}, [&] { detail::driver<Device>::run(s, all.collectives); });
    } else if (all.collectives.empty()) {
      detail::driver<Device>::exchange(s, all.messages, how_.timeout);
    } else {
      how_.submit<Device, request>(std::move(all)).wait();  // a thread of the library's moves the messages meanwhile
    }
    return Result();
  }

 private:
  friend detail::calls<basic_batch, Device, void, true>;

  template <detail::collective Kind>
  void issue(const detail::arguments& given, auto callable, std::source_location where) {
    unrun_.require_communicator();
    const detail::queued_call& o = unrun_.calls.template add<Kind>(
        *how_.engine, given, callable, where, detail::driver<Device>::inspect(*how_.engine, Kind, given));

    const bool only_sends = Kind == detail::collective::broadcast && o.task.in != nullptr;
    buffers_.add(o.task.in != nullptr ? given.in : detail::buffer_view{},
                 o.task.out != nullptr && !only_sends ? given.out : detail::buffer_view{}, where);
  }

  void exchange(const detail::p2p_args& receive, const detail::p2p_args& send) {
    unrun_.require_communicator();
    detail::p2p_pair pair{{receive}, {send}};
    const std::string complaint =
        pair.complaint(how_.engine->size(), detail::driver<Device>::inspect(*how_.engine, pair));
    if (!complaint.empty()) how_.engine->refuse_async(send.where, complaint);
    buffers_.add(send.peer != no_rank ? send.data : detail::buffer_view{},
                 receive.peer != no_rank ? receive.data : detail::buffer_view{}, send.where);
    unrun_.calls.messages.push_back(std::move(pair));
  }

  detail::mode how_;
  detail::unrun_calls unrun_;
  detail::overlap_checker buffers_;
};

namespace detail {

// Its calls return at once. `Result` is a request, or void on a stream.
template <class Device, class Result>
class [[nodiscard]] deferred_calls : public calls<deferred_calls<Device, Result>, Device, Result, true> {
 public:
  explicit deferred_calls(mode how) : how_{std::move(how)} {}

  [[nodiscard]] basic_batch<Device, Result> batch() const { return basic_batch<Device, Result>{how_}; }

 private:
  friend class calls<deferred_calls, Device, Result, true>;

  template <collective Kind>
  Result issue(const arguments& given, auto callable, std::source_location where) {
    comm_impl& s = *how_.engine;
    const arg_error late = check_timeout(how_.timeout);
    op_group one;
    one.add<Kind>(s, given, callable, where, late ? late : driver<Device>::inspect(s, Kind, given));
    return how_.submit<Device, Result>(std::move(one));
  }

  Result exchange(const p2p_args& receive, const p2p_args& send) {
    comm_impl& s = *how_.engine;
    op_group one;
    const p2p_pair& pair = one.messages.emplace_back(p2p_pair{{receive}, {send}});
    arg_error known;
    for (const arg_error found : {driver<Device>::inspect(s, pair), one.excess(s), check_timeout(how_.timeout)})
      if (found) known = found;
    if (const std::string complaint = pair.complaint(s.size(), known); !complaint.empty()) s.reject(complaint);
    return how_.submit<Device, Result>(std::move(one));
  }

  mode how_;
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
  timed_calls(detail::comm_impl& engine, detail::interval timeout) : engine_{&engine}, timeout_{timeout} {}

  [[nodiscard]] async_calls<Device> async(detail::completion_callback on_completion = {}) const {
    return async_calls<Device>{{engine_, timeout_, std::move(on_completion)}};
  }
  template <std::same_as<Device> Gpu = Device>
  [[nodiscard]] stream_calls<Device> on(typename Gpu::stream stream) const {
    return stream_calls<Device>{{.engine = engine_, .timeout = timeout_, .stream = stream}};
  }
  [[nodiscard]] basic_batch<Device, void> batch() const { return basic_batch<Device, void>{{engine_, timeout_}}; }

 private:
  friend detail::calls<timed_calls, Device, void, false>;

  template <detail::collective Kind>
  void issue(const detail::arguments& given, auto /*callable*/, std::source_location where) {
    detail::comm_impl& s = *engine_;
    s.drain_async();
    s.with_wait_options({timeout_}, [&] {
      detail::driver<Device>::template run<Kind>(s, given, where, detail::check_timeout(timeout_));
    });
  }

  void exchange(const detail::p2p_args& receive, const detail::p2p_args& send) {
    detail::exchange_one<Device>(*engine_, {{receive}, {send}}, timeout_);
  }

  detail::comm_impl* engine_;
  detail::interval timeout_;
};

}  // namespace rondo
