// All of rondo that needs no other library.
#pragma once

#include <rondo/communicator.hpp>  // IWYU pragma: export
#include <rondo/fold.hpp>          // IWYU pragma: export
#include <rondo/job.hpp>           // IWYU pragma: export
