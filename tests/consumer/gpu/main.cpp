#include <rondo/gpu.hpp>

#if defined(__HIP__)
using brain_float = hip_bfloat16;
static_assert(std::is_same_v<rondo::device::gpu, rondo::device::hip>);
#else
using brain_float = __nv_bfloat16;
static_assert(std::is_same_v<rondo::device::gpu, rondo::device::cuda>);
#endif

int main() try {
  if (rondo::device::gpu::count() == 0)
    return float{rondo::fold(std::array{brain_float{1.5F}, brain_float{2.0F}})} == 3.5F ? 0 : 1;
  rondo::gpu_communicator world;
  auto data = world.allocate<brain_float>(8);
  world.on({}).allreduce(data);
  world.close();
} catch (const std::exception&) {
  return 1;
}
