// GPUDirect: whether the transport may read or write a GPU's memory itself, with no copy through the host. A long
// message travels alike from any memory, so its two ends need not agree.
#pragma once

#include <optional>
#include <rondo/device/gpu/runtime.hpp>
#include <rondo/engine/comm/comm_impl.hpp>

namespace rondo::detail::gpu {

// Who first reads what a receive has written.
enum class reader : std::uint8_t { later_launch, running_kernel };

class gpu_direct {
 public:
  gpu_direct(comm_impl& comm, const runtime& rt, int device, const device_properties& properties)
      : residence{rt.memory_type(), static_cast<std::uint8_t>(device)},
        comm_{comm},
        usable_{comm.size() > 1 && !properties.needs_hdp_flush},
        orders_writes_{properties.orders_rdma_writes} {}

  // The shortest message that the transport takes from that memory, or nothing if it takes none. Managed memory, or
  // memory that is mapped from several allocations, may be refused where other memory is not.
  [[nodiscard]] std::optional<std::uint64_t> least_bytes(std::byte* address, std::size_t bytes) const {
    std::optional<std::uint64_t> least;
    if (!usable_) return least;
    comm_.endpoint().with_lock([&] {
      least = comm_.job()->messages.remote->takes_device_memory(
          {.label = {.bytes = bytes}, .data = address, .where = residence});
    });
    return least;
  }

  // Inside a host, a transport with shared memory copies with the processor.
  [[nodiscard]] bool reaches(int peer) const {
    return peer != comm_.rank() && (!comm_.job()->shares_memory || !comm_.hosts().same_host(comm_.rank(), peer));
  }

  // A launch makes the adapter's writes visible. Without one, most GPUs would need a flush, which rondo does not do.
  [[nodiscard]] bool may_receive_for(reader first) const { return first == reader::later_launch || orders_writes_; }

  const transport::residence residence;

 private:
  comm_impl& comm_;
  bool usable_, orders_writes_;
};

}  // namespace rondo::detail::gpu
