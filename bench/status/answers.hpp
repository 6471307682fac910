// All that asking one job has brought, before any conclusion is drawn from it.
#pragma once

#include <map>
#include <rondo/control/status/job_roster.hpp>
#include <rondo/control/status/rank_report.hpp>
#include <set>
#include <string>

namespace status_tool {

struct job_answers {
  std::string id, program;
  rondo::detail::job_roster roster{};
  std::map<int, rondo::detail::rank_report> reports{};  // by rank
  std::map<int, rondo::detail::absence> absent{};       // by rank, the most certain of what others say about it
  std::set<int> stopped{}, running{};                   // the ranks on this host
};

}  // namespace status_tool
