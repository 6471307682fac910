// What MPItrampoline, which is part of jaxlib, expects of the library that it loads. It looks up each MPI function and
// constant with the prefix MPIABI_, and ends the process if one is missing. Handles have the size of a pointer, and
// the library chooses the constants' values.
#pragma once

#include <cstdio>
#include <cstdlib>

#define RONDO_JAX_EXPORT extern "C" [[gnu::visibility("default")]]

namespace rondo_jax {

// For a failure that has no way back to the program, because XLA would not look at a result.
[[noreturn]] inline void end_process(const char* function, const char* reason) {
  std::fprintf(stderr, "rondo: MPI_%s %s\n", function, reason);
  std::abort();
}

}  // namespace rondo_jax
