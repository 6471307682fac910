// The results as the files of -J and --csv. docs/benchmarks.md describes both formats.
#pragma once

#include <string>

#include "results.hpp"

namespace bench {

std::string as_csv(const results& all);
std::string as_json(const results& all);

// Throws std::invalid_argument in a build that cannot write JSON.
void require_json();

}  // namespace bench
