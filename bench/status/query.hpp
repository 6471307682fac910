// Asks jobs for their ranks' reports, and decides how long to wait for those that do not come.
#pragma once

#include <string>
#include <vector>

#include "answers.hpp"
#include "discovery.hpp"

namespace status_tool {

struct query_result {
  std::vector<job_answers> jobs;      // without those that have ended meanwhile
  std::vector<std::string> problems;  // one for each job that could not be read
};

// All jobs are asked at the same time.
query_result ask(const std::vector<local_job>& jobs);

}  // namespace status_tool
