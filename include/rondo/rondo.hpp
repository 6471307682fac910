// All of rondo that needs no other library.
#pragma once

#include <rondo/api/communicator.hpp>  // IWYU pragma: export
#include <rondo/api/fold.hpp>          // IWYU pragma: export
#include <rondo/job.hpp>               // IWYU pragma: export
