// Running a job to its end.
#pragma once

#include "ranks.hpp"

namespace launcher {

// Returns the launcher's exit status.
int run_job(launch_options options);

}  // namespace launcher
