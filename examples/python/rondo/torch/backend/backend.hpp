// The c10d::Backend. Outputs come before inputs here, as in torch, and methods have the names that every supported
// version of torch knows.
#pragma once

#include <chrono>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>
#include <vector>

#include "dispatcher.hpp"

namespace rondo_torch {

class backend final : public c10d::Backend {
  using op_type = c10d::OpType;
  using nested_list = std::vector<tensor_list>;

 public:
  // `owner` is a rondo.torch._groups.Group, which has made the communicators. It needs the GIL.
  explicit backend(const py::object& python_side)
      : Backend{python_side.attr("communicator").attr("rank").cast<int>(),
                python_side.attr("communicator").attr("size").cast<int>()},
        owner{python_side},
        name{owner.attr("backend_name").cast<std::string>()},
        group_{make_group(owner, {rank_, size_})},
        calls_{group_, name, owner.attr("timeout").cast<double>(), stream_finder(owner)} {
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
  [[nodiscard]] bool supportsCoalescing() const override { return calls_.has_kernels(); }
  void startCoalescing() override { calls_.start_coalescing(); }
  any_work endCoalescing() override { return calls_.end_coalescing(); }

  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return calls_.calls_made(); }
  void enableCollectivesTiming() override {}

  void setTimeout(std::chrono::milliseconds timeout) override {
    TORCH_CHECK_VALUE(timeout.count() > 0, "rondo: a timeout must be positive, and is ", timeout.count(), " ms");
    calls_.timeout = std::chrono::duration<double>{timeout}.count();
  }

  c10::intrusive_ptr<Options> getBackendOptions() override {
    const auto timeout = std::chrono::round<std::chrono::milliseconds>(std::chrono::duration<double>{calls_.timeout});
    auto options = c10::make_intrusive<Options>(name, timeout.count() == 0 ? kBackendDefaultTimeout : timeout);
    options->group_name = getGroupUid();
    options->global_ranks_in_group.assign(group_->info->global_ranks.begin(), group_->info->global_ranks.end());
    return options;
  }

  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store>& /*store*/, const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Options>& options) override {
    if (std::ranges::count(ranks, rank_) == 0) return nullptr;
    const py::gil_scoped_acquire gil;
    const double timeout = std::chrono::duration<double>{options->timeout}.count();
    return owner.attr("split")(ranks, options->group_name, timeout).cast<c10::intrusive_ptr<backend>>();
  }

  void abort() override {
    group_->host->abort("its process group was aborted");
    group_->gpu.abort("its process group was aborted");
    end(grace_period, /*reports_unseen=*/false);
  }

  // As with Gloo, the collectives that have been made are finished first.
  void shutdown() override { end(std::chrono::hours{24 * 365}); }

  // For a process that ends, and whose peers may never make the calls that it has left pending.
  void leave() { end(grace_period); }

  any_work barrier(const c10d::BarrierOptions& options) override {
    any_work made =
        start("barrier", op_type::BARRIER, {}, {}, options, [](auto&, auto&) { return collectives::barrier(); });
    if (!options.asyncOp) group_->queue->finish_callbacks();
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

  any_work allreduce_sparse(tensor_list& tensors, const c10d::AllreduceOptions& options) override {
    describe_group();
    return calls_.collective(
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
    describe_group();
    return calls_.message({"send", op_type::SEND, tensors, {}}, to, tag);
  }

  any_work recv(tensor_list& tensors, int from, int tag) override {
    describe_group();
    return calls_.message({"recv", op_type::RECV, {}, tensors}, from, tag);
  }

  any_work recvAnysource(tensor_list& tensors, int tag) override {
    describe_group();
    return calls_.message({"recvAnySource", op_type::RECVANYSOURCE, {}, tensors}, RONDO_ANY_RANK, tag);
  }

  py::object owner;
  std::string name;

 private:
  static constexpr std::chrono::seconds grace_period{5};

  static group_pointer make_group(const py::object& owner, group_shape shape) {
    const auto share = [&](const char* which) {
      const py::object capsule = owner.attr("share")(owner.attr(which));
      if (capsule.is_none()) return shared_communicator{};
      return *capsule.cast<py::capsule>().get_pointer<shared_communicator>();
    };
    auto info = std::make_shared<group_info>(owner.attr("global_ranks").cast<std::vector<int>>(),
                                             owner.attr("name").cast<std::string>());
    return std::make_shared<group>(shape, std::move(info), share("communicator"), share("gpu_communicator"));
  }

  // Only Python gives a stream's handle without the vendor's headers.
  static std::function<gpu_stream(c10::Stream)> stream_finder(py::handle owner) {
    if (owner.attr("gpu_communicator").is_none()) return {};
    return [owner](c10::Stream stream) {
      const py::gil_scoped_acquire gil;
      const auto [vendor, handle] =
          owner.attr("find_stream")(stream.id(), stream.device_index(), static_cast<int>(stream.device_type()))
              .cast<std::pair<rondo_gpu, std::uintptr_t>>();
      return gpu_stream{stream, vendor, std::bit_cast<void*>(handle)};
    };
  }

  static tensor_list flattened(const nested_list& lists) {
    tensor_list all;
    for (const tensor_list& each : lists) all.insert(all.end(), each.begin(), each.end());
    return all;
  }

  [[nodiscard]] group_shape shape() const { return group_->shape; }

  // torch sets the description after it has made the back end, through a method that is not virtual.
  void describe_group() {
    std::call_once(described_, [&] { group_->info->set_description(getGroupDesc()); });
  }

  any_work start(const char* call, op_type type, tensor_list inputs, tensor_list outputs, const auto& options,
                 auto prepare) {
    describe_group();
    return calls_.collective({call, type, std::move(inputs), std::move(outputs), options.timeout, options.asyncOp},
                             prepare);
  }

  // Destroying a communicator fails the calls that are still pending, which ends the threads' work.
  void end(executor::clock::duration patience, bool reports_unseen = true) {
    if (has_ended_.exchange(true) || group_->queue->is_inherited()) return;
    const released_gil released;
    if (!group_->queue->drain(executor::clock::now() + patience)) {
      group_->host->abort("it left while its calls were pending");
      group_->queue->drain();
    }
    const auto deadline = executor::clock::now() + grace_period;
    while (group_->pending_sends != 0 && executor::clock::now() < deadline)
      std::this_thread::sleep_for(std::chrono::microseconds{200});
    if (const std::optional<call_info> unseen = group_->info->unseen_failure(); unseen && reports_unseen)
      library.leave_unhandled(group_->host->find().get(), unseen->to_string().c_str());
    group_->host->take();
    group_->gpu.take();
    {
      const py::gil_scoped_acquire gil;
      owner.attr("close")();
    }
    group_->queue->stop();
  }

  const group_pointer group_;
  dispatcher calls_;
  std::once_flag described_;
  std::atomic<bool> has_ended_ = false;
};

}  // namespace rondo_torch
