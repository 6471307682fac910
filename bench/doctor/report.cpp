#include "report.hpp"

#include <algorithm>
#include <iomanip>
#include <map>
#include <rondo/config/environment.hpp>
#include <rondo/util/text.hpp>
#include <set>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "slow_hosts.hpp"

namespace doctor {
namespace {

using rondo::detail::text;

// Advice that applies to many hosts is listed once, with their names in front.
class advice_list {
 public:
  void add(const char* topic, const std::string& message, const std::string& where = "") {
    auto same = std::ranges::find(all_, message, &entry::message);
    if (same == all_.end()) same = all_.insert(same, {topic, message, {}});
    if (!where.empty()) same->places.push_back(where);
  }

  [[nodiscard]] json list() const {
    constexpr std::size_t max_named = 4;
    json listed = json::array();
    for (const entry& n : all_) {
      std::string places;
      for (std::size_t i = 0; i < std::min(n.places.size(), max_named); ++i)
        places += text(i == 0 ? "" : ", ", n.places[i]);
      if (n.places.size() > max_named) places += text(" and ", n.places.size() - max_named, " more");
      listed.push_back({{"topic", n.topic}, {"text", text(places, places.empty() ? "" : ": ", n.message)}});
    }
    return listed;
  }

 private:
  struct entry {
    const char* topic;
    std::string message;
    std::vector<std::string> places;
  };
  std::vector<entry> all_;
};

std::string name_of(const json& report, std::size_t host) {
  return text("host ", host, " (", report["hosts"][host]["name"].get<std::string>(), ")");
}

void check_links(const json& report, advice_list& out) {
  const std::set<std::size_t> blamed = slow_hosts(report["links"]);
  for (const std::size_t host : blamed)
    out.add("slow_link", "its links are slow; check its cable, adapter and load, and RONDO_INTERFACE",
            name_of(report, host));
  for (const json& link : report["links"])
    if (link["slow"] == true && !blamed.contains(link["from"]) && !blamed.contains(link["to"]))
      out.add("slow_link", "much slower than the other links, and the slowest sets the pace of a collective",
              text(name_of(report, link["from"]), " to ", name_of(report, link["to"])));
}

void check_host(const json& report, std::size_t index, advice_list& out) {
  const json& host = report["hosts"][index];
  const std::string name = name_of(report, index);
  const std::size_t ranks = host["ranks"].size();
  const bool networked = report["hosts"].size() > 1;
  std::set<int> processors;
  for (const json& rank : report["ranks"])
    if (rank["host"] == index)
      for (const int processor : rank["processors"]) processors.insert(processor);
  if (ranks > processors.size() && !processors.empty())
    out.add("crowded",
            "it has more ranks than processors for them; start fewer, or give them more, as with mpirun's --bind-to "
            "none or srun's --cpus-per-task",
            name);
  if (const json& quota = host["processor_quota"]; !quota.is_null() && quota < ranks)
    out.add("crowded", "its CPU quota is less than a core for each rank, so ranks stall; raise the limit", name);
  if (const json& limit = host["descriptor_limit"]; !limit.is_null() && limit < report["ranks"].size() + 104)
    out.add("descriptors", "a rank may run out of descriptors; raise ulimit -n", name);

  for (const json& adapter : host["adapters"]) {
    const std::string defect = adapter["flaw"];
    if (!networked) break;
    if (!defect.empty()) {
      out.add("rdma", text(adapter["name"].get<std::string>(), " cannot be used: ", defect), name);
    } else if (const json& limit = host["locked_memory_limit"]; !limit.is_null() && limit < 1 << 30) {
      out.add("rdma", "RDMA needs to lock memory; set ulimit -l unlimited, in the launcher's daemon too", name);
    } else if (report["transport"].get<std::string>().find("tcp") != std::string::npos) {
      out.add("rdma", "it has a working RDMA adapter, but the job uses TCP; see the lines on the transport", name);
    }
  }
  for (const json& gpu : host["gpus"])
    if (gpu["accessible"] == false)
      out.add("gpu",
              gpu["vendor"] == "AMD" ? "/dev/kfd cannot be opened; if the job is to use GPUs, load the driver, join "
                                       "the group render, and give a "
                                       "container --rocm or --device /dev/kfd"
                                     : "/dev/nvidiactl cannot be opened; if the job is to use GPUs, load the driver, "
                                       "and give a container --nv or "
                                       "--gpus all",
              name);
}

void check_placement(const json& report, advice_list& out) {
  std::map<std::string, std::size_t> machines;
  for (std::size_t index = 0; const json& host : report["hosts"]) {
    const std::string network = host["network"];
    const std::string kernel = network.substr(0, network.find('/'));
    if (const auto [first, is_new] = machines.emplace(kernel, index); !is_new && !kernel.empty())
      out.add("containers",
              text("on the same machine as ", name_of(report, first->second),
                   ", but it cannot share memory with it; put such ranks in one container, or on the host's network"),
              name_of(report, index));
    if (host["ranks"].back().get<std::size_t>() - host["ranks"].front().get<std::size_t>() >= host["ranks"].size())
      out.add("placement", "A host's ranks are not consecutive, so more data crosses the network; place them by block");
    if (host["ranks"].size() != report["hosts"][0]["ranks"].size())
      out.add("placement", "Hosts have different numbers of ranks, so more data crosses the network");
    ++index;
  }
  if (report["hosts"].size() == 1 && report["ranks"].size() > 1 &&
      !report["transport"].get<std::string>().starts_with("shm"))
    out.add("placement", "All ranks could share memory, but they use a network; unset RONDO_TRANSPORT");
}

constexpr std::size_t max_matrix_hosts = 16;

// Replaces control characters, so that a name from another host cannot send escape sequences to the terminal.
std::string printable(const json& value) {
  std::string shown = value.is_string() ? value.get<std::string>() : value.dump();
  for (char& c : shown)
    if (static_cast<unsigned char>(c) < ' ' && c != '\n') c = '?';
  return shown;
}

// "0-3, 8"
std::string ranges(const json& numbers) {
  const std::string list = rondo::detail::rank_list(numbers.get<std::vector<int>>());
  return list.substr(list.find(' ') + 1);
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

json advise(const json& report) {
  advice_list out;
  if (report["error"].is_null() && report["ranks"].size() == 1)
    out.add("launcher", rondo::detail::read_variable("SLURM_JOB_ID") && report["launcher"] == "none"
                            ? "This is a Slurm allocation, but one process; start rondo-doctor with srun or mpirun"
                            : "This is a job of one; start rondo-doctor as you start your program. If you did, a "
                              "container's --cleanenv or --containall may have dropped the launcher's variables");
  check_links(report, out);
  for (std::size_t host = 0; host < report["hosts"].size(); ++host) check_host(report, host, out);
  check_placement(report, out);
  return out.list();
}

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
