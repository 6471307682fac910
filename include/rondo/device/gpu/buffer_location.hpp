// Checks that a buffer is in the memory of a certain GPU.
#pragma once

#include <rondo/core/arg_error.hpp>
#include <rondo/device/gpu/runtime.hpp>

namespace rondo::detail::gpu {

inline arg_error check_location(const runtime& rt, const void* buffer, int device) {
  const int actual = rt.device_of(buffer);
  if (actual == on_the_host) return {"a buffer is in host memory, but must be on GPU #", static_cast<unsigned>(device)};
  if (actual == on_any_device || actual == device) return {};
  return {"a buffer is on GPU #, but must be on GPU #", static_cast<unsigned>(actual), static_cast<unsigned>(device)};
}

}  // namespace rondo::detail::gpu
