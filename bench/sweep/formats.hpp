// rondo-bench's results as JSON and as CSV.
#pragma once

#include <string>

#include "report.hpp"

namespace bench {

// Throws std::invalid_argument in a build that cannot write it.
void require_json();

std::string as_json(const results& all);
std::string as_csv(const results& all);

}  // namespace bench
