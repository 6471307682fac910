// Reads environment variables, and lists the RONDO_* ones so that a misspelt name can be reported.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <rondo/util/text.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

inline constexpr std::array<std::string_view, 29> known_variables{
    "RONDO_RANK",        "RONDO_SIZE",         "RONDO_RENDEZVOUS", "RONDO_TRANSPORT",    "RONDO_ALGORITHM",
    "RONDO_INTERFACE",   "RONDO_PORTS",        "RONDO_ADVERTISE",  "RONDO_SECRET",       "RONDO_TIMEOUT",
    "RONDO_LIVENESS",    "RONDO_LOG",          "RONDO_TRACE",      "RONDO_TUNING",       "RONDO_LAUNCHER",
    "RONDO_MPI_REPORT",  "RONDO_STREAM_HOLD",  "RONDO_JOB_NAME",   "RONDO_SECURITY",     "RONDO_SECRET_FILE",
    "RONDO_GPU_MODULE",  "RONDO_LOCAL_RANK",   "RONDO_LOCAL_SIZE", "RONDO_REPLACE_GLOO", "RONDO_JOIN",
    "RONDO_TICKET_FILE", "RONDO_RESTART_FILE", "RONDO_MPI_SKIP",   "RONDO_MPI_ALWAYS"};

// Returns the trimmed value. A blank variable counts as unset, since that is how job scripts and manifests unset one.
inline std::optional<std::string> read_variable(const char* name) {
  const char* const value = std::getenv(name);
  if (value == nullptr || trimmed(value).empty()) return std::nullopt;
  return std::string{trimmed(value)};
}

// Returns ` with A="1" B="2"` for an error message, listing those of `names` that are set.
inline std::string describe_variables(std::initializer_list<const char*> names) {
  std::string out;
  for (const char* const name : names)
    if (const std::optional<std::string> value = read_variable(name)) out += text(" ", name, "=", in_quotes(*value));
  return out.empty() ? out : " with" + out;
}

inline std::vector<std::string_view> unknown_variables() {
  std::vector<std::string_view> names;
  for (char* const* entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view line = *entry;
    const std::string_view name = line.substr(0, line.find('='));
    if (name.starts_with("RONDO_") && std::ranges::find(known_variables, name) == known_variables.end())
      names.push_back(name);
  }
  return names;
}

}  // namespace rondo::detail
