// Starts this host's ranks, forwards their output and signals, and waits until all have ended.
#pragma once

#include "ranks.hpp"

namespace launcher {

// Returns the launcher's exit status.
int run_job(launch_options options);

}  // namespace launcher
