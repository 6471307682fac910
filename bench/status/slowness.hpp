// Finds the ranks and links that are slow beside the others of their job.
#pragma once

#include "job_status.hpp"

namespace status_tool {

// The others wait for a straggler, and it waits for nobody. So it is the rank that works for the largest part of the
// time.
void find_slow_ranks(job_status& job);

void find_slow_links(job_status& job);

}  // namespace status_tool
