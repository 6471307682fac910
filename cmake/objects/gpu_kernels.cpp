#include "gpu_kernels.hpp"

template struct rondo::detail::kernel_table<rondo::device::gpu>;
