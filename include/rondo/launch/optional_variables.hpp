// Variables that may well be missing. Unlike the readers in ../variables.hpp, these never throw.
#pragma once

#include <climits>
#include <rondo/config/environment.hpp>
#include <string>

namespace rondo::detail {

[[gnu::cold]] inline std::string variable_or_empty(const char* name) { return read_variable(name).value_or(""); }

// `name` may be null.
[[gnu::cold]] inline int variable_as_int(const char* name, int fallback = 0) {
  return name == nullptr ? fallback : parse_int(variable_or_empty(name), 0, INT_MAX).value_or(fallback);
}

}  // namespace rondo::detail
