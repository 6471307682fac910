// The kernels of every type and operator take a minute to compile, so the programs that need them all share one copy.
#pragma once

#include <rondo/gpu_api.hpp>

extern template struct rondo::detail::kernel_table<rondo::device::gpu>;
