#include "advice.hpp"

#include <algorithm>
#include <map>
#include <rondo/config/environment.hpp>
#include <set>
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

}  // namespace doctor
