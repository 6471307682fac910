#include "variables.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <optional>
#include <sstream>
#include <string>

#include "mpi_calls.hpp"
#include "switches.hpp"

namespace rondo_mpi {
namespace {

std::string value_of(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<std::uint32_t> bit_of(std::string_view name) {
  const auto* const found = std::ranges::find(collective_names, name == "broadcast" ? "bcast" : name);
  if (found == collective_names.end()) return std::nullopt;
  return 1U << static_cast<unsigned>(found - collective_names.begin());
}

void add_skipped(std::string_view name, variables& result) {
  if (name.starts_with("mpi_")) name.remove_prefix(4);
  if (const std::optional<std::uint32_t> blocking = bit_of(name)) {
    result.skipped_blocking |= *blocking;
  } else if (const std::optional<std::uint32_t> nonblocking =
                 name.starts_with('i') ? bit_of(name.substr(1)) : std::nullopt) {
    result.skipped_nonblocking |= *nonblocking;
  } else if (name == "nonblocking" || name == "non-blocking") {
    result.skipped_nonblocking = variables::all;
  } else if (name == "all") {
    result.skipped_blocking = result.skipped_nonblocking = variables::all;
  } else {
    throw failure{"RONDO_MPI_SKIP has \"" + std::string{name} +
                  "\"; it takes collectives such as bcast and iallreduce, or nonblocking, or all"};
  }
}

}  // namespace

variables variables::read() {
  variables result{.always = is_switched_on("RONDO_MPI_ALWAYS") ? 1U : 0U};
#ifdef OPEN_MPI
  // The Fortran bindings of Open MPI 5 write into the request of a call that has counts, as if it were one of their
  // own.
  for (const char* const name : {"iallgatherv", "igatherv", "iscatterv", "ialltoallv", "ireduce_scatter"})
    add_skipped(name, result);
#endif
  std::string list = value_of("RONDO_MPI_SKIP");
  for (char& letter : list)
    letter = std::string_view{",;:\"'"}.find(letter) != std::string_view::npos
                 ? ' '
                 : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  std::istringstream names{list};
  for (std::string name; names >> name;) add_skipped(name, result);
  return result;
}

bool is_unset(const char* name) { return value_of(name).find_first_not_of(" \t\r\n") == std::string::npos; }

}  // namespace rondo_mpi
