// The GPU of the C interface, whose vendor is known only at run time.
#pragma once

#include <optional>
#include <rondo/api.hpp>
#include <string_view>

#include "rondo.h"

namespace rondo_c {

// The device policy for the vendor whose module this process has loaded.
struct loaded_gpu {
  using stream = void*;
};

// Loads that vendor's module, if it is the first. A process uses one vendor.
const rondo::detail::gpu::runtime& runtime_for(rondo_gpu vendor);

struct named_gpu {
  rondo_gpu vendor;
  std::optional<int> device;
};

// From "cuda", "hip:1" or the like.
named_gpu parse_gpu(std::string_view text);

}  // namespace rondo_c

template <>
rondo::detail::reducer rondo::detail::kernel_table<rondo_c::loaded_gpu>::find(datatype type, opcode op);
