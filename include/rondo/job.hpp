// Jobs without communicators, header-only: all that a launcher needs. <rondo/rondo.hpp> includes it.
#pragma once

#include <rondo/api/job.hpp>       // IWYU pragma: export
#include <rondo/core/version.hpp>  // IWYU pragma: export
#include <rondo/launch/entry_points.hpp>
