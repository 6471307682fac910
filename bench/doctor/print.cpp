#include "print.hpp"

#include <iomanip>
#include <map>
#include <rondo/util/text.hpp>
#include <sstream>
#include <utility>

namespace doctor {
namespace {

constexpr std::size_t max_matrix_hosts = 16;

// Replaces control characters, so that a name from another host cannot send escape sequences to the terminal.
std::string printable(const json& value) {
  std::string text = value.is_string() ? value.get<std::string>() : value.dump();
  for (char& c : text)
    if (static_cast<unsigned char>(c) < ' ' && c != '\n') c = '?';
  return text;
}

// "0-3, 8"
std::string ranges(const json& numbers) {
  const std::string text = rondo::detail::rank_list(numbers.get<std::vector<int>>());
  return text.substr(text.find(' ') + 1);
}

void print_host(std::ostream& out, const json& report, std::size_t index) {
  const json& host = report["hosts"][index];
  out << "\nhost " << index << ": " << printable(host["name"]) << "\n";
  for (const json& a : host["addresses"])
    out << "  " << printable(a["interface"]) << " " << printable(a["address"]) << "\n";
  for (const json& a : host["adapters"]) out << "  RDMA adapter " << printable(a["name"]) << "\n";
  for (const json& gpu : host["gpus"])
    out << "  " << printable(gpu["vendor"]) << " GPU at " << printable(gpu["pci"]) << ", driver " << gpu["driver"]
        << "\n";
  if (host["gpus"].empty()) out << "  no GPU\n";
  for (const json& rank : report["ranks"]) {
    if (rank["host"] != index) continue;
    out << "  " << (rank["rank"].is_null() ? "this process" : "rank " + printable(rank["rank"])) << ": pid "
        << rank["pid"] << ", processors " << ranges(rank["processors"]);
    if (rank.value("numa_node", -1) >= 0) out << ", NUMA node " << rank["numa_node"];
    for (const auto& [name, value] : rank["visible_gpus"].items()) out << ", " << name << "=" << printable(value);
    out << "\n";
  }
}

void print_matrix(std::ostream& out, const json& report, const char* title, const char* figure, int decimals) {
  const std::size_t hosts = report["hosts"].size();
  std::map<std::pair<std::size_t, std::size_t>, const json*> cells;
  std::vector<double> all;
  for (const json& link : report["links"]) {
    cells[{link["from"], link["to"]}] = &link;
    all.push_back(link[figure]);
  }
  out << "\n" << title << std::setprecision(decimals);
  if (hosts > max_matrix_hosts) {
    std::ranges::sort(all);
    out << ": least " << all.front() << ", median " << all[all.size() / 2] << ", most " << all.back()
        << "; --json has each link\n";
    return;
  }
  out << ", from the row's host to the column's; * marks a slow link\n    ";
  for (std::size_t to = 0; to < hosts; ++to) out << std::setw(9) << to << " ";
  for (std::size_t from = 0; from < hosts; ++from) {
    out << "\n" << std::setw(4) << from;
    for (std::size_t to = 0; to < hosts; ++to) {
      const json* const link = cells[{from, to}];
      out << std::setw(9);
      if (link == nullptr) {
        out << "-" << " ";
      } else {
        out << (*link)[figure].get<double>() << ((*link)["slow"] == true ? "*" : " ");
      }
    }
  }
  out << "\n";
}

}  // namespace

std::string as_text(const json& report) {
  std::ostringstream out;
  out << std::fixed << std::setprecision(1);
  if (report["error"].is_null()) {
    out << printable(report["description"]) << "start-up: " << report["start_up_ms"].get<double>()
        << " ms after the last rank came\nchecked: allreduce and broadcast, small and large\n";
  } else {
    out << "failed: " << printable(report["error"]["message"]) << "\n";
  }
  for (std::size_t host = 0; host < report["hosts"].size(); ++host) print_host(out, report, host);
  if (!report["links"].empty()) {
    print_matrix(out, report, "latency in us", "latency_us", 1);
    print_matrix(out, report, "bandwidth in GB/s", "bandwidth_gb_s", 3);
  }
  if (!report["advice"].empty()) out << "\nadvice:\n";
  for (const json& entry : report["advice"]) out << "- " << printable(entry["text"]) << ".\n";
  if (report["advice"].empty() && report["error"].is_null()) out << "\nNothing looks wrong.\n";
  return out.str();
}

}  // namespace doctor
