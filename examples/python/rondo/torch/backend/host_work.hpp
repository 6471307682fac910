// Collectives and messages that run in host memory. A GPU's tensors take part through pinned copies, as with Gloo.
#pragma once

#include <optional>
#include <utility>

#include "group.hpp"

namespace rondo_torch {

// A stream beside the current one, on which `tensors` are ready. torch will not reuse their memory while it has work.
inline void follow_current_stream(c10::Stream stream, std::initializer_list<at::TensorList> tensors) {
  c10::Event ready{stream.device_type()};
  ready.record(current_stream(stream.device()));
  ready.block(stream);
  const c10::impl::VirtualGuardImpl runtime{stream.device_type()};
  for (const at::TensorList list : tensors)
    for (const at::Tensor& each : list)
      for (const at::Tensor& part : each.is_sparse() ? tensor_list{each._indices(), each._values()} : tensor_list{each})
        runtime.recordDataPtrOnStream(part.storage().data_ptr(), stream);
}

inline c10::Stream side_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl{device.type()}.getStreamFromGlobalPool(device, /*isHighPriority=*/true);
}

// Copies on the host of a call's GPU tensors. A tensor that is an input and an output has one.
class host_copies {
 public:
  // It starts copying the inputs, behind the work of the current stream.
  host_copies(c10::Device device, const tensor_list& gpu_inputs, const tensor_list& gpu_outputs)
      : stream{side_stream(device)}, copied_{device.type()} {
    const at::AutoDispatchBelowADInplaceOrView unwatched_by_autograd;
    follow_current_stream(stream, {gpu_inputs, gpu_outputs});
    const c10::StreamGuard guard{stream};
    for (const at::Tensor& each : gpu_inputs)
      inputs.push_back(each.is_sparse() ? each.cpu() : pinned_like(each).copy_(each, /*non_blocking=*/true));
    for (std::size_t i = 0; i < gpu_outputs.size(); ++i)
      outputs.push_back(i < inputs.size() && gpu_outputs[i].is_same(gpu_inputs[i]) ? inputs[i]
                                                                                   : pinned_like(gpu_outputs[i]));
    copied_.record(stream);
  }

  void await_inputs() const { copied_.synchronize(); }

  // It only starts the copies.
  void copy_back(const tensor_list& gpu_outputs) const {
    const c10::StreamGuard guard{stream};
    for (std::size_t i = 0; i < outputs.size(); ++i) gpu_outputs[i].copy_(outputs[i], !outputs[i].is_sparse());
  }

  const c10::Stream stream;
  tensor_list inputs, outputs;

 private:
  static at::Tensor pinned_like(const at::Tensor& tensor) {
    return at::empty(tensor.sizes(), at::TensorOptions{tensor.scalar_type()}.pinned_memory(true));
  }

  c10::Event copied_;
};

class collective_work final : public queued_work {
 public:
  collective_work(work_parts&& parts, group_pointer owner, c10::Device device, steps what)
      : queued_work{std::move(parts)},
        owner_{std::move(owner)},
        inputs_{std::move(parts.inputs)},  // NOLINT(bugprone-use-after-move): the base leaves them
        steps_{std::move(what)} {
    if (!device.is_cpu()) copies_.emplace(device, inputs_, outputs_);
  }

  bool run() override {
    return end_with([&] {
      const shared_communicator world = owner_->host->get();
      channel to{world.get(), owner_->shape.rank, owner_->shape.size, call_.timeout, call_.site};
      to.run([&] {
        if (!copies_) return steps_(to, inputs_, outputs_);
        copies_->await_inputs();
        steps_(to, copies_->inputs, copies_->outputs);
        copies_->copy_back(outputs_);
        mark_ready_on(copies_->stream);
        copies_.reset();
      });
    });
  }

 protected:
  void run_to_end() override { owner_->queue->run_until_ended(*this); }

 private:
  const group_pointer owner_;
  const tensor_list inputs_;
  const steps steps_;
  std::optional<host_copies> copies_;
};

// A send or a receive. It passes the collectives, and rondo's own thread advances it.
class message_work final : public work {
 public:
  message_work(work_parts&& parts, group_pointer owner, const at::Tensor& tensor)
      : work{std::move(parts)}, owner_{std::move(owner)}, sends_{retrieveOpType() == c10d::OpType::SEND} {
    const at::AutoDispatchBelowADInplaceOrView unwatched_by_autograd;
    if (!tensor.is_cpu())
      copies_.emplace(tensor.device(), tensor_list{tensor}, sends_ ? tensor_list{} : outputs_).await_inputs();
    data_ = flat(copies_ ? copies_->inputs[0] : tensor);  // a short message leaves the rest of a receive's as it was
  }

  // The work holds a reference to itself until the message has ended, since the program may drop its own.
  void start(int peer, int tag) {
    const rondo_c::call_args args{.kind = sends_ ? rondo_c::call_kind::send : rondo_c::call_kind::recv_up_to,
                                  .in = bytes_of(data_),
                                  .out = bytes_of(data_),
                                  .root = peer,
                                  .from = peer,
                                  .tag = tag,
                                  .result = &received_,
                                  .site = call_.site,
                                  .on_completion = on_completion,
                                  .context = this};
    rondo_request* request = nullptr;
    const rondo_mode mode{.timeout = call_.timeout, .request = &request, .batch = nullptr};
    const shared_communicator world = owner_->host->get();
    const std::scoped_lock guard{ending_, owner_->host->starting};
    self_ = c10::intrusive_ptr<message_work>::unsafe_reclaim_from_nonowning(this);
    owner_->pending_sends += sends_ ? 1 : 0;
    const rondo_status status = library.issue(world.get(), args, &mode);
    request_.reset(request);
    if (status == RONDO_OK) return;
    owner_->pending_sends -= sends_ ? 1 : 0;
    self_.reset();
    check(status);
  }

  [[nodiscard]] int sourceRank() const override { return has_ended() ? received_.source : -1; }

 protected:
  void run_to_end() override {
    is_awaited_ = true;
    end_once();
  }

 private:
  // A thread that is waiting ends the work itself, and its reference outlasts this call.
  static void on_completion(void* context) {
    c10::intrusive_ptr<message_work> self = std::move(static_cast<message_work*>(context)->self_);
    group& owner = *self->owner_;
    owner.pending_sends -= self->sends_ ? 1 : 0;
    if (self->is_awaited_) return;
    owner.queue->post([self = std::move(self)] {
      self->end_once();
      self->complete_future();
    });
  }

  void end_once() {
    const std::scoped_lock guard{ending_};
    if (has_ended()) return;
    end_with([&] {
      check(library.request_wait(request_.get()));
      if (sends_) return;
      was_cancelled_ = received_.source == RONDO_NO_RANK;
      if (was_cancelled_) throw library_error{RONDO_ABORTED, "rondo: the process group ended before a message came"};
      if (!copies_) return store(outputs_[0], data_);
      copies_->copy_back(outputs_);
      mark_ready_on(copies_->stream);
    });
  }

  const group_pointer owner_;
  const bool sends_;
  std::optional<host_copies> copies_;
  at::Tensor data_;
  rondo_received received_{};
  std::unique_ptr<rondo_request, void (*)(rondo_request*)> request_{nullptr, library.request_destroy};
  c10::intrusive_ptr<message_work> self_;
  std::atomic<bool> is_awaited_ = false;
  std::mutex ending_;
};

}  // namespace rondo_torch
