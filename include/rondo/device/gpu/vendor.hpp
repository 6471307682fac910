// Picks the vendor layer by the compiler. The kernels and `vendor_runtime` are templates on that layer, so one program
// may hold translation units of several compilers. Each layer defines these macros:
//
//   RONDO_KERNEL     starts a kernel, whose one parameter is a RONDO_ARGUMENT
//   RONDO_ON_GPU     starts a function that kernels call
//   RONDO_UNROLLED   goes before a loop that must be unrolled
//   RONDO_ROLLED     goes before one that must not
#pragma once

#include <rondo/device/gpu/types.hpp>

#if defined(__HIP__) && defined(__clang__)
#include <rondo/device/gpu/vendor/hip.hpp>
#elif defined(__CUDACC__)
#include <rondo/device/gpu/vendor/cuda.hpp>
#else
#include <rondo/device/gpu/vendor/none.hpp>
#endif
