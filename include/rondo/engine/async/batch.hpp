// A batch: calls that are validated as they are added, and run together. A prepared one keeps them, to run them again.
#pragma once

#include <algorithm>
#include <exception>
#include <memory>
#include <rondo/engine/async/overlap_checker.hpp>
#include <rondo/engine/async/request.hpp>
#include <source_location>
#include <span>
#include <string>
#include <utility>
#include <vector>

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
    if (calls_.empty() || is_prepared_ || std::uncaught_exceptions() > exceptions_) return;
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
    if (used.is_displaced()) return add_shares(used, call.where);
    buffers_.add(used.in != nullptr ? call.args.in : buffer_view{},
                 used.out != nullptr && !only_sends ? call.args.out : buffer_view{}, call.where);
    if (used.residual != nullptr) buffers_.add_part({}, call.args.compressed->residual_view(), call.where, false);
  }

  void add(const p2p_args& receive, const p2p_args& send) {
    p2p_pair pair{{receive}, {send}};
    const std::string reason = pair.refusal_text(comm().size(), check_buffers(comm(), mode_.on_device, pair));
    if (!reason.empty()) comm().refuse_async(send.where, reason);
    buffers_.add(send.peer != no_rank ? send.data : buffer_view{},
                 receive.peer != no_rank ? receive.data : buffer_view{}, send.where);
    calls_.messages.push_back(std::move(pair));
  }

  // Leaves this batch empty, whether or not it throws.
  std::unique_ptr<batch_impl> prepare(std::source_location where) {
    auto prepared = std::make_unique<batch_impl>(mode_);
    prepared->is_prepared_ = true;
    const call_list& calls = prepared->calls_ = take_calls(where);
    if (std::ranges::any_of(calls.collectives, [](const queued_call& call) { return call.parts != nullptr; }))
      refuse(where, "an accumulator cannot be in a prepared batch, because its parts differ from step to step");
    if (!mode_.on_device) prepared->calls_.fused = std::make_shared<fused_calls>(comm(), calls.collectives);
    return prepared;
  }

  // Unless the batch is prepared, it is left empty, whether or not this throws.
  request_handle run(std::source_location where) {
    if (!is_prepared_) return run_once(take_calls(where), where);
    if (!is_blocking() || mode_.on_device || (!calls_.messages.empty() && !calls_.collectives.empty()))
      return run_once(calls_, where);

    // These two allocate nothing.
    if (calls_.messages.empty()) {
      run_collectives(calls_);
    } else {
      running_messages_ = calls_.messages;
      run_messages(comm(), running_messages_, mode_.timeout, false);
    }
    return {};
  }

 private:
  [[nodiscard]] comm_impl& comm() const { return *mode_.comm; }
  [[nodiscard]] bool is_blocking() const { return !mode_.returns_request && !mode_.stream; }

  [[noreturn]] void refuse(std::source_location where, const std::string& reason) const {
    comm().refuse_async(where, text("the batch", to_string(where), ": ", reason));
  }

  // Other calls may use the gaps between displaced shares.
  void add_shares(const coll_args& args, std::source_location where) {
    const auto view = [&](chunk share) { return buffer_view{share.data, share.count, {}, args.element_size}; };
    const collective_traits& traits = traits_of(args.kind);
    for (int rank = 0; rank < comm().size(); ++rank) {
      const bool is_own = rank == comm().rank();
      buffers_.add_part(view(traits.all_in || is_own ? args.input(rank) : chunk{}),
                        view(traits.all_out || is_own ? args.output(rank) : chunk{}), where, rank == 0);
    }
  }

  call_list take_calls(std::source_location where) {
    call_list calls = std::exchange(calls_, {});
    const std::string overlap = buffers_.take_error();
    for (const arg_error bad : {calls.check_message_limit(comm()), check_timeout(mode_.timeout)})
      if (bad) refuse(where, explain(bad));
    if (!overlap.empty()) refuse(where, overlap);
    return calls;
  }

  [[nodiscard]] request_handle run_once(call_list calls, std::source_location where) const {
    if (const arg_error bad = is_prepared_ ? calls.check_message_limit(comm()) : arg_error{})
      refuse(where, explain(bad));
    if (!is_blocking()) return submit_ops(mode_, std::move(calls));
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

  void run_collectives(call_list& calls) const {
    comm().drain_async();
    comm().with_wait_options({mode_.timeout}, [&] {
      if (mode_.on_device) {
        comm().device->run(calls.collectives);
      } else {
        run_on_host(comm(), calls);
      }
    });
  }

  call_mode mode_;
  std::shared_ptr<const job_context> job_;
  std::shared_ptr<const comm_state> state_;
  call_list calls_;
  bool is_prepared_ = false;
  std::vector<p2p_pair> running_messages_;  // a copy of a prepared batch's, which a run changes
  overlap_checker buffers_;
  os::fork_guard fork_guard_;
  int exceptions_ = std::uncaught_exceptions();
};

}  // namespace rondo::detail
