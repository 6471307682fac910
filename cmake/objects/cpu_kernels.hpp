// A reduction of dynamic spans needs the fold kernel of every type and operator. The target cpu-kernels includes this
// header in each source that links to it, so that only cpu_kernels.cpp compiles them.
#pragma once

#include <rondo/api.hpp>

extern template struct rondo::detail::kernel_table<rondo::device::cpu>;
