// Adds a part to an accumulator on a GPU. It involves no communicator.
#pragma once

#include <cstddef>
#include <rondo/api/entry_points.hpp>
#include <rondo/api/part_stack.hpp>
#include <rondo/device/gpu/local_launches.hpp>
#include <rondo/engine/gpu/memory_pool.hpp>

namespace rondo::detail {

// The subtrees lie on the part's GPU. Their memory is not reusable, since a kernel on the user's stream may outlast it.
inline void entry::accumulate_on_gpu(const gpu::runtime& rt, part_stack& stack, buffer_view part, const reducer& adder,
                                     any_stream stream) {
  int device = part.count == 0 ? gpu::on_any_device : rt.device_of(part.data);
  if (device == gpu::on_the_host)
    fail(errc::invalid_argument, "an accumulator refused part ", stack.held().range.end(),
         ": it is in host memory, but must be on a GPU");
  if (device == gpu::on_any_device) device = stack.gpu().value_or(rt.current_device());
  const gpu::device_guard selected{rt, device};
  auto* const used = stream.value_or(rt.default_stream());
  stack.add(
      part, adder.partial_size, device,
      [&](std::size_t bytes) { return gpu::memory_pool::of(rt).allocate(gpu::memory_kind::ordinary, bytes, false); },
      [&](const fold_task& task) { gpu::launch_fold(rt, adder, task, used); });
  if (!stream) rt.synchronize(used);
}

}  // namespace rondo::detail
