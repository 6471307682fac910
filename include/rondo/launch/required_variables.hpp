// Reads environment variables that a launcher must have set. Each function throws an error that names the variable if
// it is unset or malformed.
#pragma once

#include <rondo/launch/job_description.hpp>
#include <rondo/launch/optional_variables.hpp>
#include <string>

namespace rondo::detail {

inline setting require_variable(const char* name) {
  setting found{.origin = name, .value = variable_or_empty(name)};
  if (found.value.empty()) fail(errc::invalid_argument, name, " is not set");
  return found;
}

inline int require_int(const char* name, int min, int max) {
  const setting source = require_variable(name);
  const std::optional<int> number = parse_int(source.value, min, max);
  if (!number) source.refuse(text("expected a number from ", min, " to ", max));
  return *number;
}

inline host_port require_host_port(const char* host, const char* port) {
  const setting source = require_variable(host);
  return {.host = host_port::parse_host(source.value, source), .port = require_int(port, 1, 65535)};
}

// A job description that lacks only its exchange. The last three arguments are names of variables. `local_size`, the
// number of ranks on this host, may be null or unset.
inline job_description require_rank_and_size(std::string launcher, const char* rank, const char* size,
                                             const char* local_size = nullptr) {
  const int ranks = require_int(size, 1, max_ranks);
  return {.rank = require_int(rank, 0, ranks - 1),
          .size = ranks,
          .launcher = std::move(launcher),
          .one_host = ranks == 1 || (local_size != nullptr && variable_or_empty(local_size) == text(ranks))};
}

}  // namespace rondo::detail
