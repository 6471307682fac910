#include "report.hpp"

#include <cinttypes>
#include <cstdio>
#include <map>
#include <string>
#include <string_view>

#include "session.hpp"

namespace rondo_mpi {

void call_report::print() const {
  std::map<std::string_view, std::array<std::uint64_t, 2>> rows;
  for (std::size_t i = 0; i < counts_.size(); ++i) {
    if (counts_[i][0] + counts_[i][1] == 0) continue;
    std::string_view name = function_names[i] + 1;
    if (name.ends_with("_c")) name.remove_suffix(2);
    rows[name][0] += counts_[i][0];
    rows[name][1] += counts_[i][1];
  }
  std::string table =
      this_session.why_idle.empty() ? "" : "rondo: the MPI interposer was idle: " + this_session.why_idle + "\n";
  table += "rondo: rank 0's collectives       on rondo  passed to MPI\n";
  for (const auto& [name, counts] : rows) {
    std::array<char, 96> line{};
    std::snprintf(line.data(), line.size(), "  %-26s %13" PRIu64 " %14" PRIu64 "\n", std::string{name}.c_str(),
                  counts[0], counts[1]);
    table += line.data();
  }
  std::fputs(table.c_str(), stderr);
}

}  // namespace rondo_mpi
