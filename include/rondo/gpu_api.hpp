// Collectives on a GPU's memory, without the engine: what <rondo/api.hpp> is to <rondo/rondo.hpp>. A GPU's compiler
// then builds little but the kernels. `device::gpu` is the vendor of the compiler that reads this file.
#pragma once

#include <ranges>
#include <rondo/api.hpp>  // IWYU pragma: export
#include <rondo/device/gpu.hpp>
#include <rondo/device/gpu/buffer_location.hpp>
#include <rondo/device/gpu/local_launches.hpp>
#include <string>
#include <vector>

namespace rondo {
namespace detail {

template <class Device>
std::string locate_gpu_of(const options& user_options) {
  return entry::locate_gpu(gpu::runtime_of<Device>(), user_options.device);
}

template <class Device>
void attach_gpu_of(comm_impl& comm) {
  entry::attach_gpu(comm, gpu::runtime_of<Device>());
}

template <class Vendor>
inline constexpr device_hooks hooks_of<gpu::policy<Vendor>>{locate_gpu_of<gpu::policy<Vendor>>,
                                                            attach_gpu_of<gpu::policy<Vendor>>};

}  // namespace detail

using gpu_communicator = basic_communicator<transport::automatic, device::gpu>;

template <class T>
using gpu_accumulator = accumulator<T, device::gpu>;

// `rondo::fold` for up to 64 buffers on the current GPU. It is ordered on `stream`, and returns at once.
template <class Device = device::gpu, std::ranges::input_range Inputs, buffer Out, class Op = sum_t>
  requires buffer<std::ranges::range_reference_t<Inputs>>
void fold_on(typename Device::stream stream, Inputs&& inputs, Out&& out, Op op = {}) {
  const detail::gpu::runtime& rt = detail::gpu::runtime_of<Device>();
  const std::vector<detail::operand> sources =
      detail::fold_sources<Inputs, Out>(inputs, out, detail::gpu::fold_args::max_sources);
  const detail::buffer_view result = detail::view_of(out);
  const auto require_on_device = [&rt, device = rt.current_device()](const void* buffer) {
    if (const detail::arg_error bad = detail::gpu::check_location(rt, buffer, device))
      detail::fail(errc::invalid_argument, "fold refused its arguments: ", explain(bad));
  };
  if (result.count == 0) return;
  require_on_device(result.data);
  for (const detail::operand& source : sources) require_on_device(source.data);
  detail::gpu::launch_fold(
      rt, detail::reducers<Device>::template of<std::ranges::range_value_t<Out>>(op),
      {.sources = sources, .out = result.bytes(), .count = result.count, .ranks = static_cast<int>(sources.size())},
      stream);
}

}  // namespace rondo
