// librondo-cuda or librondo-hip, by the compiler that builds it.
#include "gpu_module.hpp"

#include <rondo/core/version.hpp>
#include <string>

#include "gpu_kernels.hpp"

const rondo_c::gpu_module* rondo_gpu_module() {
  static const std::string version{rondo::version};
  static const rondo_c::gpu_module module{rondo::wire_version, version.c_str(),
                                          rondo::detail::gpu::runtime_of<rondo::device::gpu>(),
                                          rondo::detail::kernel_table<rondo::device::gpu>::find};
  return &module;
}
