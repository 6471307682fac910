#include "report.hpp"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>

namespace rondo_mpi {
namespace {

std::atomic<const call_counter*> newest = nullptr;

bool report_is_enabled() {
  const char* const value = std::getenv("RONDO_MPI_REPORT");
  return value != nullptr && std::ranges::none_of(std::array{"", "0", "off", "no", "false"},
                                                  [&](const char* off) { return ::strcasecmp(value, off) == 0; });
}

}  // namespace

call_counter::call_counter(const char* function)
    : name{function}, enabled{report_is_enabled()}, next{newest.exchange(this)} {}

void print_report() {
  if (!report_is_enabled()) return;
  std::map<std::string_view, std::array<std::uint64_t, 2>> rows;
  for (const call_counter* each = newest; each != nullptr; each = each->next) {
    std::string_view name = each->name;
    if (name.ends_with("_c")) name.remove_suffix(2);
    rows[name][0] += each->on_rondo;
    rows[name][1] += each->on_mpi;
  }
  std::string table = "rondo: rank 0's collectives       on rondo  passed to MPI\n";
  for (const auto& [name, counts] : rows) {
    std::array<char, 96> line{};
    std::snprintf(line.data(), line.size(), "  %-26s %13" PRIu64 " %14" PRIu64 "\n", std::string{name}.c_str(),
                  counts[0], counts[1]);
    table += line.data();
  }
  std::fputs(table.c_str(), stderr);
}

}  // namespace rondo_mpi
