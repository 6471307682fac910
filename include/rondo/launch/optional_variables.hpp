// Reads environment variables that may be unset or malformed. These functions never throw.
#pragma once

#include <climits>
#include <rondo/config/environment.hpp>
#include <string>

namespace rondo::detail {

inline std::string variable_or_empty(const char* name) { return read_variable(name).value_or(""); }

// A non-negative number, or `fallback` if the variable is unset, holds something else, or `name` is null.
inline int variable_as_int(const char* name, int fallback = 0) {
  return name == nullptr ? fallback : parse_int(variable_or_empty(name), 0, INT_MAX).value_or(fallback);
}

}  // namespace rondo::detail
