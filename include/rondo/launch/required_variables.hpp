// Reading one launcher's variables. Each of these throws rather than guess.
#pragma once

#include <rondo/launch/job_description.hpp>
#include <rondo/launch/optional_variables.hpp>
#include <string>

namespace rondo::detail {

[[gnu::cold]] inline setting needed(const char* name) {
  setting found{.origin = name, .value = variable_or_blank(name)};
  if (found.value.empty()) fail(errc::invalid_argument, name, " is not set");
  return found;
}

[[gnu::cold]] inline int needed_number(const char* name, int least, int most) {
  const setting given = needed(name);
  const std::optional<int> number = parse_int(given.value, least, most);
  if (!number) given.refuse(text("expected a number from ", least, " to ", most));
  return *number;
}

[[gnu::cold]] inline host_port needed_endpoint(const char* host, const char* port) {
  const setting given = needed(host);
  return {.host = host_port::parse_host(given.value, given), .port = needed_number(port, 1, 65535)};
}

// All of a job but its exchange. `local_size` may be null or unset.
[[gnu::cold]] inline job_description needed_place(std::string launcher, const char* rank, const char* size,
                                                  const char* local_size = nullptr) {
  const int ranks = needed_number(size, 1, max_ranks);
  return {.rank = needed_number(rank, 0, ranks - 1),
          .size = ranks,
          .launcher = std::move(launcher),
          .one_host = ranks == 1 || (local_size != nullptr && variable_or_blank(local_size) == text(ranks))};
}

}  // namespace rondo::detail
