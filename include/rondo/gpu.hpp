// Collectives on a GPU's memory, with the engine: all that a one-file GPU program needs.
#pragma once

#include <rondo/engine/gpu/backend.hpp>
#include <rondo/gpu_api.hpp>  // IWYU pragma: export
#include <rondo/rondo.hpp>    // IWYU pragma: export
