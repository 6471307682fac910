// All of rondo that needs no other library.
#pragma once

#include <rondo/communicator.hpp>  // IWYU pragma: export
#include <rondo/core/version.hpp>  // IWYU pragma: export
#include <rondo/fold.hpp>          // IWYU pragma: export
#include <rondo/launch/spawn.hpp>  // IWYU pragma: export
