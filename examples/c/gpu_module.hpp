// What a GPU module exports. A module holds one vendor's runtime calls and kernels, and the library loads it when it is
// first given GPU memory. So the library itself needs no GPU, driver or vendor's compiler.
#pragma once

#include <cstdint>
#include <rondo/core/operators.hpp>
#include <rondo/core/reducer.hpp>
#include <rondo/device/gpu/runtime.hpp>

namespace rondo_c {

struct gpu_module {
  // The rest are C++ types of one release, so these two come first in every release.
  std::uint32_t wire_version;
  const char* version;

  const rondo::detail::gpu::runtime& runtime;
  rondo::detail::reducer (*find_kernels)(rondo::detail::datatype, rondo::detail::opcode);
};

}  // namespace rondo_c

extern "C" [[gnu::visibility("default")]] const rondo_c::gpu_module* rondo_gpu_module();
