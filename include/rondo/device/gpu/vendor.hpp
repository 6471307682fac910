// Picks the vendor's layer by the compiler. Everything above it is a template on that layer, so one program may hold
// translation units of several compilers.
//
//   RONDO_KERNEL     starts a kernel, whose one parameter is a RONDO_ARGUMENT
//   RONDO_ON_GPU     starts a function that kernels call
//   RONDO_UNROLLED   and RONDO_ROLLED go before a loop
#pragma once

#include <rondo/device/gpu/types.hpp>

#if defined(__HIP__) && defined(__clang__)
#include <rondo/device/gpu/vendor/hip.hpp>
#elif defined(__CUDACC__)
#include <rondo/device/gpu/vendor/cuda.hpp>
#else
#include <rondo/device/gpu/vendor/none.hpp>
#endif
