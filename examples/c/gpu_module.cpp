// librondo-cuda or librondo-hip, by the compiler that builds it.
#include <rondo/gpu_module.hpp>

#include "gpu_kernels.hpp"

extern "C" [[gnu::visibility("default")]] const rondo::gpu_module* rondo_gpu_module() {
  return rondo::gpu_module::of<rondo::device::gpu>();
}
