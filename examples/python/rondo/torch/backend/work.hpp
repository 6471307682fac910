// The Work that a call returns to torch: its end, its futures, and its order with a GPU's streams.
#pragma once

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include <chrono>
#include <memory>
#include <optional>
#include <torch/csrc/distributed/c10d/Work.hpp>
#include <utility>

#include "group_info.hpp"
#include "tensors.hpp"

namespace rondo_torch {

using future_pointer = c10::intrusive_ptr<c10::ivalue::Future>;

inline c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl{device.type()}.getStream(device);
}

// What every kind of work is made from.
struct work_parts {
  std::shared_ptr<group_info> group;
  call_info call;
  int rank;
  c10d::OpType type;
  std::uint64_t sequence;
  tensor_list inputs, outputs;
  std::string profiled_as;  // empty while no profiler runs
};

class work : public c10d::Work {
 public:
  explicit work(work_parts&& parts)
      : Work{parts.rank, parts.type, parts.profiled_as.empty() ? nullptr : parts.profiled_as.c_str(),
             parts.profiled_as.empty() ? std::nullopt
                                       : std::optional{parts.inputs.empty() ? parts.outputs : parts.inputs}},
        group_{std::move(parts.group)},
        call_{parts.call},
        outputs_{std::move(parts.outputs)},
        sequence_{parts.sequence} {}

  bool isCompleted() override { return has_ended() && (!done_on_gpu_ || done_on_gpu_->query()); }

  // On a GPU it makes the current stream wait for the result, and does not wait for that itself.
  bool wait(std::chrono::milliseconds timeout) override {
    if (timeout > kNoTimeout) await_end(timeout);
    if (!has_ended()) run_to_end();
    await_future();
    throw_if_failed();
    synchronize();
    return true;
  }

  void synchronize() override {
    Work::synchronize();
    if (has_ended() && done_on_gpu_ && stream_) done_on_gpu_->block(current_stream(stream_->device()));
  }

  tensor_list result() override {
    wait(kNoTimeout);
    return outputs_;
  }

  future_pointer getFuture() override {
    std::unique_lock guard{mutex_};
    if (!future_) {
      std::vector<c10::Device> devices;
      if (!outputs_.empty() && !outputs_[0].is_cpu()) devices.push_back(outputs_[0].device());
      future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
      const bool is_due = has_ended();
      guard.unlock();
      if (is_due) complete_future();
    }
    return future_;
  }

  // torch's flight recorder learns of the end through this one. Older versions do not ask whether there is one.
  [[nodiscard]] bool hasFutureResult() const { return true; }  // NOLINT(*-override)
  future_pointer getFutureResult() override {
    const std::scoped_lock guard{mutex_};
    if (!outcome_) {
      outcome_ = c10::make_intrusive<c10::ivalue::Future>(c10::AnyEnumType::get());
      if (has_ended()) report_outcome(*outcome_);
    }
    return outcome_;
  }

  [[nodiscard]] std::uint64_t getSequencenumber() const override { return sequence_; }

  [[nodiscard]] bool has_ended() const { return has_ended_.load(std::memory_order_acquire); }

  [[nodiscard]] bool has_failed() const { return has_ended() && exception_; }

  void throw_if_failed() const {
    if (has_failed()) std::rethrow_exception(exception_);
  }

  // Runs the callbacks of the work's future on this thread, unless another has taken that on. Returns the future, if
  // there is one.
  future_pointer complete_future() {
    std::unique_lock guard{mutex_};
    future_pointer future = future_;
    if (!future || std::exchange(future_is_taken_, true)) return future;
    guard.unlock();
    if (exception_) {
      future->setError(exception_);
    } else {
      const c10::OptionalStreamGuard stream{stream_};
      future->markCompleted(outputs_);
    }
    return future;
  }

 protected:
  // Returns once the work has ended. It may do the work on this thread.
  virtual void run_to_end() = 0;

  // The future, if there is one, is complete afterwards.
  virtual void await_future() {
    if (const future_pointer future = complete_future()) future->wait();
  }

  [[nodiscard]] future_pointer existing_future() const {
    const std::scoped_lock guard{mutex_};
    return future_;
  }

  // Runs the work's last step, and ends the work. Returns whether there is a future, for `complete_future`.
  bool end_with(auto step) {
    std::exception_ptr failure;
    try {
      const at::AutoDispatchBelowADInplaceOrView unwatched_by_autograd;
      step();
    } catch (const library_error& problem) {
      if (!outputs_.empty() && !was_cancelled_) group_->note_spoilt_output(call_);
      group_->note_error(problem, call_);
      timed_out_ = problem.status == RONDO_TIMEOUT;
      failure = std::make_exception_ptr(group_->explain(problem, call_));
    } catch (...) {
      failure = std::current_exception();
    }
    finish(failure);
    std::unique_lock guard{mutex_};
    has_ended_.store(true, std::memory_order_release);
    const future_pointer outcome = outcome_;
    const bool has_future = static_cast<bool>(future_);
    guard.unlock();
    cv_.notify_all();
    if (outcome) report_outcome(*outcome);
    return has_future;
  }

  // The result is ready for later work on `stream`. Call it inside the last step.
  void mark_ready_on(c10::Stream stream) {
    stream_ = stream;
    done_on_gpu_.emplace(stream.device_type()).record(stream);
  }

  [[noreturn]] void throw_not_ended(std::chrono::milliseconds timeout) const {
    const double seconds = std::chrono::duration<double>{timeout}.count();
    throw group_->explain({RONDO_TIMEOUT, "rondo: the call has not ended in time"}, {call_.name, call_.site, seconds});
  }

  const std::shared_ptr<group_info> group_;
  const call_info call_;
  const tensor_list outputs_;
  bool was_cancelled_ =
      false;  // a receive that was still unmatched when its group ended, which is no failure to report

 private:
  // The call goes on after this timeout.
  void await_end(std::chrono::milliseconds timeout) {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    for (std::unique_lock guard{mutex_}; !has_ended(); guard.lock()) {
      const auto now = std::chrono::steady_clock::now();
      if (now >= deadline) throw_not_ended(timeout);
      cv_.wait_until(guard, std::min(deadline, now + std::chrono::milliseconds{50}));
      guard.unlock();
      if (library.check_signals(nullptr) != 0) throw call_error{RONDO_ABORTED, "rondo: a wait was interrupted", {}};
    }
  }

  void report_outcome(c10::ivalue::Future& outcome) const {
    using c10d::WorkResult;
    const WorkResult failure = timed_out_ ? WorkResult::TIMEOUT : WorkResult::COMM_ERROR;
    outcome.markCompleted(static_cast<std::uint8_t>(exception_ ? failure : WorkResult::SUCCESS));
  }

  const std::uint64_t sequence_;
  std::atomic<bool> has_ended_ = false;

  // These are set before the work ends, and constant afterwards.
  bool timed_out_ = false;
  std::optional<c10::Stream> stream_;
  std::optional<c10::Event> done_on_gpu_;

  // `mutex_` guards these.
  future_pointer future_, outcome_;
  bool future_is_taken_ = false;
};

using work_pointer = c10::intrusive_ptr<work>;

// All the calls between `startCoalescing` and `endCoalescing`.
class coalesced_work final : public c10d::Work {
 public:
  coalesced_work(int rank, std::vector<work_pointer> parts)
      : Work{rank, c10d::OpType::COALESCED}, parts_{std::move(parts)} {}

  bool isCompleted() override {
    return std::ranges::all_of(parts_, [](const work_pointer& each) { return each->isCompleted(); });
  }

  [[nodiscard]] bool isSuccess() const override { return !exception(); }

  [[nodiscard]] std::exception_ptr exception() const override {
    for (const work_pointer& each : parts_)
      if (std::exception_ptr failure = each->exception()) return failure;
    return nullptr;
  }

  bool wait(std::chrono::milliseconds timeout) override {
    for (const work_pointer& each : parts_) each->wait(timeout);
    return true;
  }

  tensor_list result() override {
    tensor_list all;
    for (const work_pointer& each : parts_) std::ranges::copy(each->result(), std::back_inserter(all));
    return all;
  }

  future_pointer getFuture() override {
    const c10::List<future_pointer> futures{c10::FutureType::create(c10::ListType::ofTensors())};
    for (const work_pointer& each : parts_) futures.push_back(each->getFuture());
    const auto join = [futures](c10::ivalue::Future& /*all*/) {
      tensor_list all;
      for (const future_pointer each : futures) {
        each->wait();  // which orders the current stream
        std::ranges::copy(each->value().toTensorVector(), std::back_inserter(all));
      }
      return c10::IValue{all};
    };
    return c10::collectAll(futures)->then(join, c10::ListType::ofTensors());
  }

 private:
  std::vector<work_pointer> parts_;
};

}  // namespace rondo_torch
