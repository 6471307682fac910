// The three forms in which rondo-status prints its jobs.
#pragma once

#include <string>
#include <vector>

#include "job_status.hpp"

namespace status_tool {

std::string as_text(const std::vector<job_status>& jobs);

// One line.
std::string as_json(const std::vector<job_status>& jobs);

// Prometheus's text exposition format, version 0.0.4.
std::string as_prometheus(const std::vector<job_status>& jobs);

}  // namespace status_tool
