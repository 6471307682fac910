// GPUDirect: passing GPU memory straight to a transport that can take it, with no copy through the host.
//
// Only a blocking call can do so, because it must launch folds as messages arrive. Another rank may have put the same
// call on a stream, and then stages it through the host. The plan has both send the same messages: the staged call's
// segments, scheduled between single ranks, since the ranks' shared memory is host memory.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <rondo/engine/gpu/gpudirect/schedule_steps.hpp>
#include <rondo/engine/gpu/peer/memory.hpp>
#include <span>
#include <vector>

namespace rondo::detail::gpu {

class gpu_direct {
 public:
  // Collective. `sample` is some of the GPU's memory, for asking the transport.
  //
  // A kernel sees what the adapter wrote because it is launched after the transport has completed the receive. That
  // does not hold on a GPU whose host data path needs flushing, so such a GPU does not take part.
  gpu_direct(comm_impl& comm, const runtime& rt, int device, const device_properties& properties, stream_handle stream,
             std::span<std::byte> sample)
      : comm_{comm}, residence_{rt.memory_type(), static_cast<std::uint8_t>(device)} {
    if (comm.size() == 1) return;
    if (!properties.needs_hdp_flush) min_bytes_ = ask_transport(sample.data(), sample.size());
    if (comm.state()->gpus() != comm.size()) return;
    const std::vector<std::byte> able = allgather_struct(comm, min_bytes_ ? std::byte{1} : std::byte{0});
    if (std::ranges::count(able, std::byte{0}) != 0) return;
    backend_ = std::make_unique<gpu_exec_backend>(rt, residence_, min_bytes_.value_or(0), stream);
    executor_ = std::make_unique<schedule_executor>(comm.endpoint(), comm.waiter(), backend_.get());
  }

  // Whether every rank's transport takes GPU memory, which collectives need.
  [[nodiscard]] bool on_all_ranks() const { return executor_ != nullptr; }

  // Whether this rank's transport takes these very buffers; the ranks need not agree. Managed memory, or memory that is
  // mapped from several allocations, may be refused although the sample was accepted.
  [[nodiscard]] bool accepts_buffers(const coll_args& args) const {
    const auto accepts = [&](chunk first, chunk last) {
      const std::size_t bytes = static_cast<std::size_t>(last.data - first.data) + (last.count * args.element_size);
      return first.data == nullptr || bytes == 0 || ask_transport(first.data, bytes).has_value();
    };
    const collective_traits& traits = traits_of(args.kind);
    const int me = comm_.rank();
    const int last = comm_.size() - 1;
    return accepts(args.input(traits.all_in ? 0 : me), args.input(traits.all_in ? last : me)) &&
           accepts(args.output(traits.all_out ? 0 : me), args.output(traits.all_out ? last : me));
  }

  void run(const coll_args& args) { comm_.plans().run_gpu_direct(args, *executor_); }

  // Where a blocking send or receive presents its bytes to the transport: on the GPU, or else in host memory. A long
  // message travels alike from any memory, so its two ends need not agree.
  [[nodiscard]] transport::residence residence_for(int peer, buffer_view data) const {
    const std::size_t bytes = data.count * data.element_size;
    const bool local =
        peer == comm_.rank() || (comm_.job()->shares_memory && comm_.hosts().same_host(comm_.rank(), peer));
    const bool direct = !local && min_bytes_ && bytes >= *min_bytes_ && ask_transport(data.bytes(), bytes);
    return direct ? residence_ : transport::residence{};
  }

 private:
  // Returns the shortest message that the transport takes from that memory, or nothing if it takes none.
  [[nodiscard]] std::optional<std::uint64_t> ask_transport(std::byte* address, std::size_t bytes) const {
    std::optional<std::uint64_t> min_bytes;
    comm_.endpoint().with_lock([&] {
      min_bytes = comm_.job()->messages.remote->takes_device_memory(
          {.label = {.bytes = bytes}, .data = address, .where = residence_});
    });
    return min_bytes;
  }

  comm_impl& comm_;
  transport::residence residence_;
  std::optional<std::uint64_t> min_bytes_;
  std::unique_ptr<gpu_exec_backend> backend_;
  std::unique_ptr<schedule_executor> executor_;
};

}  // namespace rondo::detail::gpu
