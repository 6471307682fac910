// rondo's whole interface without its engine, so that a source file compiles in seconds. Exactly one file of the
// program must include <rondo/implementation.hpp>, or the program must link the CMake target rondo::compiled.
#pragma once

#include <rondo/api/accumulator.hpp>   // IWYU pragma: export
#include <rondo/api/allocator.hpp>     // IWYU pragma: export
#include <rondo/api/communicator.hpp>  // IWYU pragma: export
#include <rondo/api/dynamic.hpp>       // IWYU pragma: export
#include <rondo/api/fold.hpp>          // IWYU pragma: export
#include <rondo/api/job.hpp>           // IWYU pragma: export
#include <rondo/api/state.hpp>         // IWYU pragma: export
#include <rondo/core/version.hpp>      // IWYU pragma: export
