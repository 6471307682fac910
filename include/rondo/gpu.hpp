// Collectives on a GPU's memory. `device::gpu` is the vendor of the compiler that reads this file.
#pragma once

#include <ranges>
#include <rondo/engine/gpu/backend.hpp>
#include <rondo/rondo.hpp>  // IWYU pragma: export
#include <vector>

namespace rondo {

using gpu_communicator = basic_communicator<transport::automatic, device::gpu>;

// `rondo::fold` for up to 64 buffers on the current GPU. It is ordered on `stream`, and returns at once.
template <class Device = device::gpu, std::ranges::input_range Inputs, buffer Out, class Op = sum_t>
  requires buffer<std::ranges::range_reference_t<Inputs>>
void fold_on(typename Device::stream stream, Inputs&& inputs, Out&& out, Op op = {}) {
  using vendor = detail::gpu::vendor_of<Device>;
  const std::vector<detail::operand> sources =
      detail::fold_sources<Inputs, Out>(inputs, out, detail::gpu::fold_args::max_sources);
  const detail::buffer_view result = detail::view_of(out);
  const auto require_near = [device = vendor::current()](const void* buffer) {
    if (const detail::arg_error found = detail::gpu::flaw_in_home(vendor::home_of(buffer), device))
      detail::fail(errc::invalid_argument, "fold refused its arguments: ", explain(found));
  };
  if (result.count == 0) return;
  require_near(result.data);
  for (const detail::operand& source : sources) require_near(source.data);
  detail::gpu::device_reducer<vendor>::of(detail::reducers<Device>::template of<std::ranges::range_value_t<Out>>(op))
      .fold(
          {.sources = sources, .out = result.bytes(), .count = result.count, .ranks = static_cast<int>(sources.size())},
          stream);
}

}  // namespace rondo
