// Jobs without communicators: all that a launcher needs. <rondo/rondo.hpp> includes it.
#pragma once

#include <rondo/core/version.hpp>  // IWYU pragma: export
#include <rondo/launch/job.hpp>    // IWYU pragma: export
#include <rondo/launch/spawn.hpp>  // IWYU pragma: export
