// The c10d::Backend. Outputs come before inputs here, as in torch, and methods have the names that every supported
// version of torch knows.
#pragma once

#include <pybind11/chrono.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>
#include <variant>
#include <vector>

#include "membership.hpp"

namespace rondo_torch {

class backend final : public c10d::Backend {
  using op_type = c10d::OpType;
  using nested_list = std::vector<tensor_list>;

 public:
  // `owner` is a rondo.torch._groups.Group, which has made the communicators. It needs the GIL.
  explicit backend(const py::object& python_side)
      : Backend{python_side.attr("rank").cast<int>(), static_cast<int>(py::len(python_side.attr("global_ranks")))},
        owner{python_side},
        name{owner.attr("backend_name").cast<std::string>()},
        members_{std::make_shared<membership>(owner)} {
    init();
  }

  backend(const backend&) = delete;
  backend& operator=(const backend&) = delete;

  // The owner keeps it until it has ended.
  ~backend() override {  // NOLINT(bugprone-exception-escape)
    if (Py_IsInitialized() == 0) {
      owner.release();
      return;
    }
    const py::gil_scoped_acquire gil;
    owner = {};
  }

  [[nodiscard]] const std::string getBackendName() const override { return name; }  // NOLINT(*-const-return-type)
  [[nodiscard]] bool supportsSplitting() const override { return true; }

  // It makes batch_isend_irecv return one work for all messages. Gloo's users expect one for each.
  [[nodiscard]] bool supportsCoalescing() const override { return members()->calls.has_kernels(); }
  void startCoalescing() override { members()->calls.start_coalescing(); }
  any_work endCoalescing() override { return members()->calls.end_coalescing(); }

  // For DDP's buckets and FSDP2's staging buffers. A CPU has the index -1.
  bool supportsTensorAlloc(c10::DeviceIndex index) override { return index < 0; }
  at::Tensor allocateTensor(long elements, at::TensorOptions options) override {
    return shared_tensor(elements, options);
  }

  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return members()->calls.calls_made(); }
  void enableCollectivesTiming() override {}

  void setTimeout(std::chrono::milliseconds timeout) override {
    TORCH_CHECK_VALUE(timeout.count() > 0, "rondo: a timeout must be positive, and is ", timeout.count(), " ms");
    members()->calls.timeout = std::chrono::duration<double>{timeout}.count();
  }

  c10::intrusive_ptr<Options> getBackendOptions() override {
    const std::shared_ptr<membership> now = members();
    const auto timeout =
        std::chrono::round<std::chrono::milliseconds>(std::chrono::duration<double>{now->calls.timeout});
    auto options = c10::make_intrusive<Options>(name, timeout.count() == 0 ? kBackendDefaultTimeout : timeout);
    options->group_name = getGroupUid();
    const std::vector<int>& ranks = now->shared->info->global_ranks;
    options->global_ranks_in_group.assign(ranks.begin(), ranks.end());
    return options;
  }

  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store>& /*store*/, const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Options>& options) override {
    if (std::ranges::count(ranks, rank_) == 0) return nullptr;
    const py::gil_scoped_acquire gil;
    const double timeout = std::chrono::duration<double>{options->timeout}.count();
    return owner.attr("split")(ranks, options->group_name, timeout).cast<c10::intrusive_ptr<backend>>();
  }

  // The oldest torch has neither of these two, so they cannot say `override`.
  [[nodiscard]] bool supportsShrinking() const { return true; }  // NOLINT(*-override)

  // NOLINTNEXTLINE(*-override)
  c10::intrusive_ptr<Backend> shrink(const std::vector<std::int64_t>& excluded, int flags,
                                     const c10::intrusive_ptr<Options>& options) {
    constexpr int shrink_abort = 1;  // torch's SHRINK_ABORT
    if ((flags & shrink_abort) != 0) members()->abort("it called shrink_group with SHRINK_ABORT");
    const std::chrono::milliseconds timeout = (options ? options : getBackendOptions())->timeout;
    const py::gil_scoped_acquire gil;
    return owner.attr("shrink")(excluded, timeout).cast<c10::intrusive_ptr<backend>>();
  }

#ifdef C10D_BACKEND_HAS_RECONFIGURE
  [[nodiscard]] bool supportsReconfigure() const override { return true; }

  [[nodiscard]] c10d::ReconfigureHandle get_reconfigure_handle() const override {
    const py::gil_scoped_acquire gil;
    return owner.attr("rendezvous").attr("handle").cast<std::string>();
  }

  // It blocks, as Gloo's does, because the rank and the size must not change under a later call.
  any_work reconfigure(const c10d::ReconfigureOptions& options) override {
    {
      const py::gil_scoped_acquire gil;
      const py::object handles = std::visit([](const auto& each) { return py::cast(each); }, options.handles);
      owner.attr("reconfigure")(c10::intrusive_ptr<backend>::unsafe_reclaim_from_nonowning(this), options.uuid, handles,
                                options.timeout);
    }
    const auto done = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    done->markCompleted(tensor_list{});
    return c10d::Work::create_from_future(done);
  }

  // Takes the communicators that the owner has now. It needs the GIL.
  void reload() {
    auto next = std::make_shared<membership>(owner);
    rank_ = next->shared->shape.rank;
    size_ = next->shared->shape.size;
    const std::scoped_lock guard{members_lock_};
    members_.swap(next);
  }
#endif

  // Leaves the present members for new ones. An abort could fail a collective on a rank that is about to finish
  // it, so the host's communicator is aborted only if a call stays pending. A GPU's gives no way to tell.
  void disconnect() {
    constexpr std::chrono::milliseconds patience{100};
    const std::shared_ptr<membership> old = members();
    {
      const released_gil released;
      old->shared->gpu.abort("its process group was reconfigured");
    }
    old->give_up_calls();
    old->end(patience, patience, [&] { owner.attr("destroy_communicators")(); });
  }

  void throw_first_error() const { members()->shared->info->throw_first_error(); }

  void abort() override {
    members()->abort("its process group was aborted");
    end(grace_period);
  }

  // As with Gloo, the collectives that have been made are finished first.
  void shutdown() override { end(std::chrono::hours{24 * 365}); }

  // For a process that ends, and whose peers may never make the calls that it has left pending.
  void leave() { end(grace_period); }

  any_work barrier(const c10d::BarrierOptions& options) override {
    any_work made =
        start("barrier", op_type::BARRIER, {}, {}, options, [](auto&, auto&) { return collectives::barrier(); });
    if (!options.asyncOp) members()->shared->queue->finish_callbacks();
    return made;
  }

  // rondo always names all ranks that are late. As with Gloo, the timeout is rank 0's alone.
  void monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) override {
    const c10d::BarrierOptions own{.device_ids = {},
                                   .timeout = rank_ == 0 ? options.timeout : c10d::kUnsetTimeout,
                                   .device = {},
                                   .asyncOp = false};
    start("monitored_barrier", op_type::BARRIER, {}, {}, own, [](auto&, auto&) { return collectives::barrier(); });
  }

  any_work broadcast(tensor_list& tensors, const c10d::BroadcastOptions& options) override {
    return start("broadcast", op_type::BROADCAST, tensors, tensors, options,
                 [&](auto& in, auto&) { return collectives::broadcast(in, options, shape()); });
  }

  any_work allreduce(tensor_list& tensors, const c10d::AllreduceOptions& options) override {
    if (!tensors.empty() && tensors[0].is_sparse()) return allreduce_sparse(tensors, options);
    return start("all_reduce", op_type::ALLREDUCE, tensors, tensors, options,
                 [&](auto& in, auto&) { return collectives::allreduce(in, options.reduceOp, shape()); });
  }

  any_work compressed_average(const at::Tensor& tensor, rondo_codec codec, const std::optional<at::Tensor>& residual) {
    const tensor_list tensors = residual ? tensor_list{tensor, *residual} : tensor_list{tensor};
    return start("all_reduce", op_type::ALLREDUCE, tensors, tensors, c10d::AllreduceOptions{},
                 [&](auto& in, auto&) { return collectives::compressed_average(in, codec); });
  }

  any_work allreduce_sparse(tensor_list& tensors, const c10d::AllreduceOptions& options) override {
    return connected()->calls.collective(
        {"sparse_all_reduce", op_type::_ALLREDUCE_SPARSE, tensors, tensors, options.timeout, options.asyncOp, true},
        [&](auto& in, auto&) { return collectives::sparse_allreduce(in, options.reduceOp, shape()); });
  }

  any_work allreduce_coalesced(tensor_list& tensors, const c10d::AllreduceCoalescedOptions& options) override {
    return start("all_reduce", op_type::ALLREDUCE_COALESCED, tensors, tensors, options,
                 [&](auto& in, auto&) { return collectives::allreduce_each(in, options.reduceOp, shape()); });
  }

  any_work reduce(tensor_list& tensors, const c10d::ReduceOptions& options) override {
    return start("reduce", op_type::REDUCE, tensors, tensors, options,
                 [&](auto& in, auto&) { return collectives::reduce(in, options, shape()); });
  }

  any_work allgather(nested_list& outputs, tensor_list& inputs, const c10d::AllgatherOptions& options) override {
    return start("all_gather", op_type::ALLGATHER, inputs, flattened(outputs), options,
                 [&](auto& in, auto& out) { return collectives::allgather(in, out, outputs.size(), shape()); });
  }

  any_work allgather_coalesced(nested_list& outputs, tensor_list& inputs,
                               const c10d::AllgatherOptions& options) override {
    return start("all_gather", op_type::ALLGATHER_COALESCED, inputs, flattened(outputs), options,
                 [&](auto& in, auto& out) {
                   for (const tensor_list& share : outputs)
                     collectives::require_length(share.size(), in.size(), "inputs");
                   return collectives::allgather(in, out, 1, shape());
                 });
  }

  any_work _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override {
    return start("all_gather", op_type::_ALLGATHER_BASE, {input}, {output}, options, collectives::allgather_each);
  }

  any_work allgather_into_tensor_coalesced(tensor_list& outputs, tensor_list& inputs,
                                           const c10d::AllgatherOptions& options) override {
    return start("all_gather", op_type::COALESCED, inputs, outputs, options, collectives::allgather_each);
  }

  any_work gather(nested_list& outputs, tensor_list& inputs, const c10d::GatherOptions& options) override {
    return start("gather", op_type::GATHER, inputs, flattened(outputs), options,
                 [&](auto& in, auto& out) { return collectives::gather(in, out, options.rootRank, shape()); });
  }

  any_work scatter(tensor_list& outputs, nested_list& inputs, const c10d::ScatterOptions& options) override {
    return start("scatter", op_type::SCATTER, flattened(inputs), outputs, options,
                 [&](auto& in, auto& out) { return collectives::scatter(in, out, options.rootRank, shape()); });
  }

  any_work reduce_scatter(tensor_list& outputs, nested_list& inputs,
                          const c10d::ReduceScatterOptions& options) override {
    return start("reduce_scatter", op_type::REDUCE_SCATTER, flattened(inputs), outputs, options,
                 [&](auto& in, auto& out) { return collectives::reduce_scatter(in, out, options.reduceOp, shape()); });
  }

  any_work _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                const c10d::ReduceScatterOptions& options) override {
    return start("reduce_scatter", op_type::_REDUCE_SCATTER_BASE, {input}, {output}, options, [&](auto& in, auto& out) {
      return collectives::reduce_scatter_each(in, out, options.reduceOp, shape());
    });
  }

  any_work reduce_scatter_tensor_coalesced(tensor_list& outputs, tensor_list& inputs,
                                           const c10d::ReduceScatterOptions& options) override {
    return start("reduce_scatter", op_type::COALESCED, inputs, outputs, options, [&](auto& in, auto& out) {
      return collectives::reduce_scatter_each(in, out, options.reduceOp, shape());
    });
  }

  any_work alltoall(tensor_list& outputs, tensor_list& inputs, const c10d::AllToAllOptions& options) override {
    return start("all_to_all", op_type::ALLTOALL, inputs, outputs, options,
                 [&](auto& in, auto& out) { return collectives::alltoall(in, out, shape()); });
  }

  any_work alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<std::int64_t>& output_rows,
                         std::vector<std::int64_t>& input_rows, const c10d::AllToAllOptions& options) override {
    return start("all_to_all", op_type::ALLTOALL_BASE, {input}, {output}, options, [&](auto&, auto&) {
      return collectives::alltoall_rows(collectives::counts_in_rows(input, input_rows, shape()),
                                        collectives::counts_in_rows(output, output_rows, shape()));
    });
  }

  any_work send(tensor_list& tensors, int to, int tag) override {
    return connected()->calls.message({"send", op_type::SEND, tensors, {}}, to, tag);
  }

  any_work recv(tensor_list& tensors, int from, int tag) override {
    return connected()->calls.message({"recv", op_type::RECV, {}, tensors}, from, tag);
  }

  any_work recvAnysource(tensor_list& tensors, int tag) override {
    return connected()->calls.message({"recvAnySource", op_type::RECVANYSOURCE, {}, tensors}, RONDO_ANY_RANK, tag);
  }

  py::object owner;
  std::string name;

 private:
  static constexpr std::chrono::seconds grace_period{5};

  static tensor_list flattened(const nested_list& lists) {
    tensor_list all;
    for (const tensor_list& each : lists) all.insert(all.end(), each.begin(), each.end());
    return all;
  }

  [[nodiscard]] group_shape shape() const { return {rank_, size_}; }

  // A copy, since another thread may abort or reconfigure the group while this one is in a call.
  [[nodiscard]] std::shared_ptr<membership> members() const {
    const std::scoped_lock guard{members_lock_};
    return members_;
  }

  // For a call. torch sets the description after it has made the back end, through a method that is not virtual.
  [[nodiscard]] std::shared_ptr<membership> connected() const {
    std::shared_ptr<membership> now = members();
    if (!now->is_connected)
      throw call_error{
          RONDO_INVALID_ARGUMENT, "rondo: this process group has no members until reconfigure succeeds", {}};
    std::call_once(now->described, [&] { now->shared->info->set_description(getGroupDesc()); });
    return now;
  }

  any_work start(const char* call, op_type type, tensor_list inputs, tensor_list outputs, const auto& options,
                 auto prepare) {
    return connected()->calls.collective(
        {call, type, std::move(inputs), std::move(outputs), options.timeout, options.asyncOp}, prepare);
  }

  void end(executor::clock::duration patience) {
    members()->end(patience, grace_period, [&] { owner.attr("close")(); });
  }

  mutable std::mutex members_lock_;
  std::shared_ptr<membership> members_;
};

}  // namespace rondo_torch
