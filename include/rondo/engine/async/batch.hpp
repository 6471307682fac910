// A batch: calls that are validated as they are added, and run together.
#pragma once

#include <exception>
#include <memory>
#include <rondo/engine/async/overlap_checker.hpp>
#include <rondo/engine/async/request.hpp>
#include <source_location>
#include <span>
#include <string>
#include <utility>

namespace rondo::detail {

// Blocks until validated sends and receives have ended.
inline void run_messages(comm_impl& comm, std::span<p2p_pair> pairs, interval timeout, bool on_device) {
  comm.require_open();
  if (on_device) {
    comm.device->sendrecv(pairs, timeout);
  } else {
    exchange_messages(comm, pairs, timeout);
  }
}

// Whatever a batch refuses takes a call number, even a message. Otherwise this rank's next batch would be matched with
// the batch that the other ranks are running now.
class batch_impl {
 public:
  explicit batch_impl(call_mode mode) : mode_{std::move(mode)}, job_{comm().job()}, state_{comm().state()} {}
  batch_impl(const batch_impl&) = delete;
  batch_impl& operator=(const batch_impl&) = delete;

  // Calls that were never run most likely mean a forgotten `run`, unless something has gone wrong meanwhile.
  ~batch_impl() {
    if (calls_.empty() || std::uncaught_exceptions() > exceptions_) return;
    if (state_->health.failed() || fork_guard_.inherited()) return;
    try {
      job_->config.log(log_level::warning,
                       text(state_->name(state_->rank), " never ran a batch with ", calls_.to_string(),
                            "\nA batch sends nothing until its run() is called."));
    } catch (...) {  // NOLINT(bugprone-empty-catch): from on_log
    }
  }

  // Programs keep a batch and fill it again, so it easily outlives a communicator that `shrink` has replaced.
  static batch_impl& usable(batch_impl* batch) {
    if (batch == nullptr || batch->state_->destroyed)
      fail(errc::invalid_argument,
           "this batch has been moved from, or its communicator has been destroyed or replaced");
    return *batch;
  }

  void add(const erased_call& call) {
    const coll_args& used = calls_.add(comm(), call, check_buffers(comm(), mode_.on_device, call)).args;
    const bool only_sends = call.kind == collective::broadcast && used.in != nullptr;
    buffers_.add(used.in != nullptr ? call.args.in : buffer_view{},
                 used.out != nullptr && !only_sends ? call.args.out : buffer_view{}, call.where);
  }

  void add(const p2p_args& receive, const p2p_args& send) {
    p2p_pair pair{{receive}, {send}};
    const std::string reason = pair.refusal_text(comm().size(), check_buffers(comm(), mode_.on_device, pair));
    if (!reason.empty()) comm().refuse_async(send.where, reason);
    buffers_.add(send.peer != no_rank ? send.data : buffer_view{},
                 receive.peer != no_rank ? receive.data : buffer_view{}, send.where);
    calls_.messages.push_back(std::move(pair));
  }

  // Leaves the batch empty, whether or not it throws.
  request_handle run(std::source_location where) {
    call_list calls = std::exchange(calls_, {});
    std::string reason = buffers_.take_error();
    for (const arg_error bad : {check_timeout(mode_.timeout), calls.check_message_limit(comm())})
      if (bad) reason = explain(bad);
    if (!reason.empty()) comm().refuse_async(where, text("the batch", to_string(where), ": ", reason));

    if (mode_.returns_request || mode_.stream) return submit_ops(mode_, std::move(calls));
    if (calls.messages.empty()) {
      run_collectives(calls);
    } else if (calls.collectives.empty()) {
      run_messages(comm(), calls.messages, mode_.timeout, mode_.on_device);
    } else {
      // The messages must advance while the collectives run.
      submit_and_wait(comm(), mode_.timeout, mode_.on_device, std::move(calls));
    }
    return {};
  }

 private:
  [[nodiscard]] comm_impl& comm() const { return *mode_.comm; }

  void run_collectives(call_list& calls) const {
    comm().drain_async();
    comm().with_wait_options({mode_.timeout}, [&] {
      if (mode_.on_device) {
        comm().device->run(calls.collectives);
      } else {
        run_on_host(comm(), calls.collectives);
      }
    });
  }

  call_mode mode_;
  std::shared_ptr<const job_context> job_;
  std::shared_ptr<const comm_state> state_;
  call_list calls_;
  overlap_checker buffers_;
  os::fork_guard fork_guard_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace rondo::detail
