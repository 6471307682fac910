#include "cpu_kernels.hpp"

template struct rondo::detail::kernel_table<rondo::device::cpu>;
