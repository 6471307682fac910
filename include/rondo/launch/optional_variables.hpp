// Variables that may well be missing. Unlike the readers in ../variables.hpp, these never throw.
#pragma once

#include <climits>
#include <rondo/config/environment.hpp>
#include <string>

namespace rondo::detail {

[[gnu::cold]] inline std::string variable_or_blank(const char* name) { return read_variable(name).value_or(""); }

// `name` may be null.
[[gnu::cold]] inline int number_in(const char* name, int otherwise = 0) {
  return name == nullptr ? otherwise : parse_int(variable_or_blank(name), 0, INT_MAX).value_or(otherwise);
}

}  // namespace rondo::detail
