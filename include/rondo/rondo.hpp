// The interface and the engine together: all that a one-file program needs. The compiler emits only the parts of the
// engine that the file uses.
#pragma once

#include <rondo/api.hpp>  // IWYU pragma: export
#include <rondo/engine/entry_points.hpp>
#include <rondo/job.hpp>  // IWYU pragma: export
