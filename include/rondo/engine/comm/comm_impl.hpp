// A communicator without its types. This top layer sets it up, closes it, and owns what moves its data: the plan runner
// and the GPU backend. Below it, call_sequencer.hpp numbers the calls and failure_handler.hpp deals with errors.
#pragma once

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <rondo/engine/comm/call_sequencer.hpp>
#include <rondo/engine/comm/describe.hpp>
#include <rondo/engine/comm/device_backend.hpp>
#include <rondo/engine/comm/parent_info.hpp>
#include <rondo/engine/p2p/receive_matcher.hpp>
#include <rondo/engine/plan/parts_runner.hpp>
#include <rondo/engine/plan/plan_runner.hpp>
#include <rondo/launch/admission/admission_server.hpp>
#include <source_location>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class comm_impl final : public call_sequencer {
 public:
  // Collective: connects a job, and makes the communicator of all its ranks.
  explicit comm_impl(const std::shared_ptr<job_context>& job) : comm_impl{job, job->world} {
    guarded([&] {
      job->connect();
      set_up(*state());
    });
    os::exit_actions::get().add(std::shared_ptr<os::exit_listener>{job, &job->communicators});
  }

  // For `split` and `shrink`, which must then call `set_up`.
  comm_impl(const std::shared_ptr<job_context>& job, std::shared_ptr<comm_state> members)
      : call_sequencer{job, std::move(members)} {
    job->communicators.add(state());
    on_stop_.emplace(job->config.user_options.stop, [this] {
      constexpr std::string_view reason = "its stop token was triggered";
      if (!inherited()) this->job()->communicators.announce_stop(reason);
      abort(reason);
    });
  }

  comm_impl(const comm_impl&) = delete;
  comm_impl& operator=(const comm_impl&) = delete;
  ~comm_impl() {
    state()->destroyed = true;
    try {
      if (!closed()) release();
    } catch (...) {  // NOLINT(bugprone-empty-catch)
      // This rank has not said that it leaves, so the others take it for dead and do not hang.
    }
  }

  // Collective. `caller` is the communicator whose call makes this one, and whose failure ends the wait for the others.
  void set_up(const comm_state& caller) {
    hosts_ = job()->hosts.subset(state()->members());
    plans_ = std::make_unique<plan_runner>(*job(), hosts_, endpoint(), waiter(), caller);
    parts_ = std::make_unique<parts_runner>(*plans_, waiter());
    groups_ = plans_->groups();
  }

  // Whether a call is running that the destructor cannot wait for. That happens when an operator, a callback or a
  // signal handler calls `exit`.
  [[nodiscard]] bool in_use() const {
    return in_a_message.load(std::memory_order_relaxed) || in_uninterruptible_collective();
  }

  [[nodiscard]] const placement& hosts() const { return hosts_; }
  [[nodiscard]] plan_runner& plans() const { return *plans_; }
  [[nodiscard]] parts_runner& parts() const { return *parts_; }

  // The most bytes that a buffer in a batch may have and still be fused.
  [[nodiscard]] std::uint64_t fusion_limit() const { return plans_ ? plans_->fusion_limit() : 0; }

  [[nodiscard]] std::string describe() const {
    return detail::describe(*job(), *state(), hosts_, groups_) + (device ? device->describe() : "");
  }

  // Moves the data of a call on host memory. It belongs inside `perform`.
  template <collective Kind>
  void dispatch(const coll_args& args) {
    if constexpr (Kind == collective::allreduce_parts) {
      parts().allreduce(args);
    } else if constexpr (Kind == collective::sum_array) {
      parts().sum_array(args);
    } else {
      plans_->run<Kind>(args);
    }
  }

  // The same for a call of the library's own.
  template <collective Kind>
  void dispatch_internal(const coll_args& args) {
    plans_->run_internal<Kind>(args);
  }

  // An allgather of one struct. It is part of a set-up or of another call, so it takes no number.
  template <class T>
  std::vector<T> allgather_struct(const T& own) {
    std::vector<T> all(static_cast<std::size_t>(size()));
    dispatch_internal<collective::allgather>({.kind = collective::allgather,
                                              .in = reinterpret_cast<const std::byte*>(&own),
                                              .out = reinterpret_cast<std::byte*>(all.data()),
                                              .count = sizeof own});
    return all;
  }

  // The same for strings of any lengths.
  [[gnu::cold]] std::vector<std::string> allgather_string(std::string own) {
    const std::vector<std::size_t> lengths = allgather_struct(own.size());
    own.resize(std::ranges::max(lengths));
    std::string padded(own.size() * lengths.size(), '\0');
    dispatch_internal<collective::allgather>({.kind = collective::allgather,
                                              .in = reinterpret_cast<const std::byte*>(own.data()),
                                              .out = reinterpret_cast<std::byte*>(padded.data()),
                                              .count = own.size()});
    std::vector<std::string> all;
    all.reserve(lengths.size());
    for (const std::size_t length : lengths) all.push_back(padded.substr(all.size() * own.size(), length));
    return all;
  }

  // Returns the root's string, whose length the others need not know.
  [[gnu::cold]] std::string broadcast_string(std::string data, int root) {
    const auto broadcast = [&](void* bytes, std::size_t count) {
      auto* const buffer = static_cast<std::byte*>(bytes);
      dispatch_internal<collective::broadcast>(
          {.kind = collective::broadcast, .root = root, .in = buffer, .out = buffer, .count = count});
    };
    std::size_t length = data.size();
    broadcast(&length, sizeof length);
    data.resize(length);
    broadcast(data.data(), length);
    return data;
  }

  void attach(std::unique_ptr<device_backend> backend) {
    device = std::move(backend);
    state()->uses_gpu = true;
  }

  // Collective. Ranks may ask for different lengths, so `count` is no part of the header. `then` runs as
  // the last part of the call.
  os::mapping allocate(const call_header& header, std::uint64_t count, std::source_location where,
                       const std::function<void()>& then = {}) {
    if (count > os::memory_and_swap() / header.element_size)
      refuse(header, where,
             text(count, " elements exceed this host's ", os::memory_and_swap() >> 20, " MiB of memory and swap"));
    const std::size_t bytes = count * header.element_size;
    os::mapping memory;
    perform(header, where, 0, [&] {
      memory = plans_->allocate(bytes);
      if (!memory) memory = os::map_private(std::max<std::size_t>(bytes, 1));
      if (then) then();
    });
    return memory;
  }

  // Throws a known failure. With `only_receives` it lets a lost peer pass, whose messages may have been sent before.
  void check(bool only_receives = false) {
    require_open();
    if (device) device->check_kernel_error();
    const comm_health& health = state()->health;
    if (!health.failed()) return;
    if (has_thrown() || !only_receives || health.failure().cause.code() != errc::peer_lost) throw_failure();
  }

  // As `check`, but it also asks the GPU's runtime, since the user may have seen a stream fail.
  void check_with_device() {
    require_open();
    if (device) device->check_gpu_fault();
    check();
  }

  void close(std::source_location where) {
    if (inherited()) require_open();
    if (closed()) return;
    std::exception_ptr failure;
    try {
      if (async_queue) async_queue->finish_all();
      if (device && !state()->health.reported) check_with_device();
      if (!state()->health.reported)
        perform({.kind = collective::close}, where, 0, [&] {
          if (device) device->unmap_peers();
          dispatch_internal<collective::barrier>({});
        });
    } catch (...) {
      failure = std::current_exception();
    }
    release();
    if (failure) std::rethrow_exception(failure);
  }

  parent_info parent;
  std::shared_ptr<admission_server> admission;  // null until `open`; `shrink` and `grow` pass it on
  bool may_be_replaced = false;                 // the others may have moved to a larger communicator without this rank
  std::atomic<bool> in_a_message = false;       // a blocking send or receive is running
  std::unique_ptr<receive_matcher> matcher;     // null until the first probe or open-ended receive
  os::mapping fusion_space;                     // null until a batch fuses calls
  std::unique_ptr<device_backend> device;  // null without a GPU, and once closed; other threads first ask `uses_gpu`

 protected:
  void revoke_buffers() override {
    if (plans_) plans_->revoke();
  }

 private:
  void release() {
    if (device) device->finish_stream_calls();
    if (device && std::uncaught_exceptions() == 0 && device->has_unreported_failure())
      state()->health.note_ignored({"call on a stream", true, job()->communicators.known_failures()});
    if (async_queue) async_queue->shut_down();
    on_stop_.reset();
    admission.reset();
    leave_job();
    state()->uses_gpu = false;
    device.reset();
    parts_.reset();
    plans_.reset();
  }

  placement hosts_;
  locality_groups groups_;
  std::unique_ptr<plan_runner> plans_;   // null before `set_up`, and once the communicator is closed
  std::unique_ptr<parts_runner> parts_;  // likewise
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
};

}  // namespace rondo::detail
