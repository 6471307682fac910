// Starts a group's calls: it chooses between the host and rondo's kernels, and between blocking and queueing.
#pragma once

#include <ATen/record_function.h>

#include <atomic>
#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kernel_work.hpp"

namespace rondo_torch {

using any_work = c10::intrusive_ptr<c10d::Work>;

// A call as torch has made it.
struct request {
  const char* name;  // Gloo's, which tools look for in a profile
  c10d::OpType type;
  tensor_list inputs, outputs;
  std::chrono::milliseconds timeout = c10d::kUnsetTimeout;
  bool is_async = true;
  bool takes_sparse = false;
};

class dispatcher {
 public:
  // `find_stream` is empty unless GPU tensors run on rondo's kernels.
  dispatcher(group_pointer owner, std::string backend_name, double seconds,
             std::function<gpu_stream(c10::Stream)> find_stream)
      : timeout{seconds},
        group_{std::move(owner)},
        backend_name_{std::move(backend_name)},
        find_stream_{std::move(find_stream)} {}

  [[nodiscard]] bool has_kernels() const { return static_cast<bool>(find_stream_); }
  [[nodiscard]] std::uint64_t calls_made() const { return sequence_; }

  // `prepare` gets the inputs and the outputs, and returns the steps or throws an `argument_error`.
  any_work collective(request&& asked, auto prepare) {
    const call_info call = describe(asked);
    const at::Tensor* const sample = first_of(asked);
    const bool on_kernels = sample != nullptr && runs_on_kernels(*sample);
    steps what;
    try {
      check_tensors(asked);
      what = prepare(asked.inputs, asked.outputs);
    } catch (const argument_error& reason) {
      refuse(call, on_kernels, reason.what());
    }
    if (on_kernels) return launch(std::move(asked), call, kernel_streams::purpose::collectives, what);
    const c10::Device device = sample != nullptr ? sample->device() : at::kCPU;
    const bool may_run_now = device.is_cpu() && is_short(asked);
    auto made = c10::make_intrusive<collective_work>(parts_of(asked, call), group_, device, std::move(what));
    if (!asked.is_async || group_->queue->is_own_thread()) {
      group_->queue->run_now(made);
    } else {
      group_->queue->submit(made, [&] { return may_run_now && are_all_ready(); });
    }
    if (made->has_failed() && (!asked.is_async || was_interrupted())) made->throw_if_failed();
    if (!asked.is_async) made->synchronize();
    return collect(std::move(made));
  }

  any_work message(request&& asked, int peer, int tag) {
    const call_info call = describe(asked);
    const bool sends = asked.type == c10d::OpType::SEND;
    try {
      check_tensors(asked);
      collectives::require_one(sends ? asked.inputs : asked.outputs);
      const at::Tensor tensor = *first_of(asked);
      if (runs_on_kernels(tensor)) return message_on_kernels(std::move(asked), call, {tensor, sends, peer, tag});
      auto made = c10::make_intrusive<message_work>(parts_of(asked, call), group_, tensor);
      made->start(peer, tag);
      return collect(std::move(made));
    } catch (const argument_error& reason) {
      throw refusal(call, reason.what());
    } catch (const library_error& problem) {
      throw group_->info->explain(problem, call);
    }
  }

  void start_coalescing() { coalescing_.emplace(); }

  // The messages on kernels go as one batch, so two ranks may both send first.
  any_work end_coalescing() {
    TORCH_CHECK(coalescing_, "rondo: coalescing has not been started");
    coalesced calls = std::move(*coalescing_);
    coalescing_.reset();
    if (!calls.messages.empty()) {
      request asked{"coalesced", c10d::OpType::COALESCED, {}, {}};
      for (const kernel_message& each : calls.messages)
        (each.sends ? asked.inputs : asked.outputs).push_back(each.tensor);
      const call_info call = describe(asked);
      calls.works.push_back(
          launch(std::move(asked), call, kernel_streams::purpose::sends, exchange_on_stream(calls.messages)));
    }
    return c10::make_intrusive<coalesced_work>(group_->shape.rank, std::move(calls.works));
  }

  std::atomic<double> timeout;  // in seconds, or 0 for the communicator's

 private:
  struct coalesced {
    std::vector<work_pointer> works;
    std::vector<kernel_message> messages;
  };

  static const at::Tensor* first_of(const request& asked) {
    if (!asked.inputs.empty()) return asked.inputs.data();
    return asked.outputs.empty() ? nullptr : asked.outputs.data();
  }

  static void check_tensors(const request& asked) {
    const at::Tensor* const first = first_of(asked);
    for (const tensor_list* const list : {&asked.inputs, &asked.outputs})
      for (const at::Tensor& each : *list) {
        require(each.device() == first->device(), "the tensors must be on one device, and are on ", first->device(),
                " and ", each.device());
        require(!each.is_meta(), "a tensor on the meta device has no values");
        require(each.layout() == first->layout(), "the tensors must have one layout");
        require(each.layout() == at::kStrided || (asked.takes_sparse && each.is_sparse()), "a tensor's layout is ",
                each.layout(), "; all_reduce takes sparse COO tensors, and all calls take dense ones");
        require(!each.is_nested() && !each.is_quantized(), "a nested or quantized tensor cannot be sent");
      }
  }

  // Waking a thread and being woken by it take about 20 us. If all ranks have come within that time, a short async call
  // is quicker on the caller's thread.
  static bool is_short(const request& asked) {
    constexpr std::int64_t most_bytes = 64 << 10;
    std::int64_t bytes = 0;
    for (const tensor_list* const list : {&asked.inputs, &asked.outputs})
      for (const at::Tensor& each : *list) bytes += each.numel() * each.element_size();
    return bytes <= 2 * most_bytes;
  }

  [[nodiscard]] bool are_all_ready() const { return library.are_all_ready(group_->host->find().get(), 20e-6); }

  [[nodiscard]] bool runs_on_kernels(const at::Tensor& tensor) const {
    return has_kernels() && !tensor.is_cpu() && !tensor.is_meta() && !tensor.is_sparse();
  }

  [[nodiscard]] call_info describe(const request& asked) const {
    constexpr double shortest = 1e-6;
    const double own = std::max(std::chrono::duration<double>{asked.timeout}.count(), shortest);
    return {asked.name, call_site_finder::find(), asked.timeout == c10d::kUnsetTimeout ? timeout.load() : own};
  }

  // It takes the tensors from `asked`.
  work_parts parts_of(request& asked, const call_info& call) {
    return {group_->info,
            call,
            group_->shape.rank,
            asked.type,
            ++sequence_,
            std::move(asked.inputs),
            std::move(asked.outputs),
            at::hasCallbacks() ? backend_name_ + ":" + call.name : ""};
  }

  work_pointer collect(work_pointer made) {
    if (coalescing_) coalescing_->works.push_back(made);
    return made;
  }

  work_pointer launch(request&& asked, const call_info& call, kernel_streams::purpose use, const steps& what) {
    const c10::Device device = first_of(asked)->device();
    const gpu_stream place = find_stream_(asked.is_async ? streams_.of(use, device) : current_stream(device));
    const tensor_list inputs = asked.inputs;
    auto made = c10::make_intrusive<kernel_work>(parts_of(asked, call), group_);
    made->launch(place, inputs, what);
    made->throw_if_failed();
    return collect(std::move(made));
  }

  any_work message_on_kernels(request&& asked, const call_info& call, const kernel_message& one) {
    using enum kernel_streams::purpose;
    require(one.peer != RONDO_ANY_RANK, "a receive on rondo's GPU kernels must name its source");
    if (!coalescing_) return launch(std::move(asked), call, one.sends ? sends : receives, exchange_on_stream({one}));
    coalescing_->messages.push_back(one);
    return {};
  }

  [[nodiscard]] call_error refusal(const call_info& call, const std::string& reason) const {
    const int rank = group_->shape.rank;
    const int global_rank = group_->info->global_ranks[static_cast<std::size_t>(rank)];
    return group_->info->explain(
        {RONDO_INVALID_ARGUMENT, c10::str("rondo: rank ", global_rank, " refused a call: ", reason), {rank}}, call);
  }

  // A refused collective takes its number behind the queued ones, so that this rank stays in step with the others.
  [[noreturn]] void refuse(const call_info& call, bool on_kernels, const std::string& reason) {
    if (const shared_communicator world = on_kernels ? group_->gpu.find() : nullptr) {
      const std::scoped_lock guard{group_->gpu.starting};
      library.refuse(world.get(), reason.c_str());
    } else {
      request nothing{call.name, c10d::OpType::UNKNOWN, {}, {}};
      const auto fail = [reason](channel&, const tensor_list&, const tensor_list&) { throw argument_error{reason}; };
      auto skipped = c10::make_intrusive<collective_work>(parts_of(nothing, call), group_, at::kCPU, fail);
      group_->queue->submit(skipped, [] { return true; });
    }
    throw refusal(call, reason);
  }

  const group_pointer group_;
  const std::string backend_name_;
  const std::function<gpu_stream(c10::Stream)> find_stream_;
  kernel_streams streams_;
  std::atomic<std::uint64_t> sequence_ = 0;
  std::optional<coalesced> coalescing_;
};

}  // namespace rondo_torch
