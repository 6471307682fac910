// Handing a GPU's memory straight to a transport that takes it.
//
// One rank may block in a call that another has put on a stream, and that one cannot launch folds as messages come. So
// both send the same messages: staging's slices, scheduled between single ranks, since a window is in host memory.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <rondo/engine/comm/comm_impl.hpp>
#include <rondo/engine/gpu/gpu_exec_backend.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail::gpu {

template <class V>
class gpu_direct {
 public:
  // Collective. `sample` is some of the GPU's memory. The library's completion of a receive, and the launch that
  // follows it, order the adapter's writes before a kernel's reads; but not past a host data path that needs flushing.
  [[gnu::cold]] gpu_direct(comm_impl& s, int device, const device_properties& card, typename V::stream stream,
                           std::span<std::byte> sample)
      : comm_{s}, where_{V::memory, static_cast<std::uint8_t>(device)} {
    if (!card.needs_hdp_flush) least_bytes_ = ask_transport(sample.data(), sample.size());
    if (s.members()->gpus() != s.size()) return;
    const std::byte able = least_bytes_ ? std::byte{1} : std::byte{0};
    std::vector<std::byte> all(static_cast<std::size_t>(s.size()));
    s.dispatch<collective::allgather>({.kind = collective::allgather, .in = &able, .out = all.data(), .count = 1});
    if (std::ranges::count(all, std::byte{0}) == 0)
      engines_ = std::make_unique<engines>(s, where_, least_bytes_.value_or(0), stream);
  }

  [[nodiscard]] bool agreed() const { return engines_ != nullptr; }

  // This rank's own affair. Managed memory, or memory mapped from several allocations, may be refused where the sample
  // was taken.
  [[nodiscard]] bool takes_buffers(const coll_args& task) const {
    const auto takes = [&](chunk first, chunk last) {
      const std::size_t bytes = static_cast<std::size_t>(last.data - first.data) + (last.count * task.element_size);
      return first.data == nullptr || bytes == 0 || ask_transport(first.data, bytes).has_value();
    };
    const auto rank = [&](bool holds_all, int end) { return holds_all ? end : comm_.rank(); };
    const collective_traits& is = traits_of(task.kind);
    const int last = comm_.size() - 1;
    return takes(task.input(rank(is.all_in, 0)), task.input(rank(is.all_in, last))) &&
           takes(task.output(rank(is.all_out, 0)), task.output(rank(is.all_out, last)));
  }

  // For a blocking call whose buffers the transport takes.
  void run(const coll_args& task) { comm_.plans().run_gpu_direct(task, engines_->on_device); }

  // A long message travels alike from any memory, so its two ends need not agree.
  [[nodiscard]] transport::residence residence_for(int peer, buffer_view data) const {
    const std::size_t bytes = data.count * data.element_size;
    const bool near = peer == comm_.rank() || (comm_.job()->windows && comm_.hosts().same_host(comm_.rank(), peer));
    const bool direct = !near && least_bytes_ && bytes >= *least_bytes_ && ask_transport(data.bytes(), bytes);
    return direct ? where_ : transport::residence{};
  }

 private:
  // The shortest message that the transport takes from that memory, if it takes any.
  [[nodiscard]] std::optional<std::uint64_t> ask_transport(std::byte* first, std::size_t bytes) const {
    std::optional<std::uint64_t> least;
    comm_.link().with_lock([&] {
      least = comm_.job()->messages.remote->takes_device_memory(
          {.label = {.bytes = bytes}, .data = first, .where = where_});
    });
    return least;
  }

  struct engines {
    engines(comm_impl& s, transport::residence where, std::uint64_t least_bytes, typename V::stream stream)
        : shop{where, least_bytes, stream}, on_device{s.link(), s.usual_watch(), &shop} {}

    device_workshop<V> shop;
    schedule_executor on_device;
  };

  comm_impl& comm_;
  transport::residence where_;
  std::optional<std::uint64_t> least_bytes_;
  std::unique_ptr<engines> engines_;
};

}  // namespace rondo::detail::gpu
