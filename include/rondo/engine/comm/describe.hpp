// The text of `describe()`: launcher, hosts, transport, and whatever about the placement costs speed.
#pragma once

#include <array>
#include <rondo/core/version.hpp>
#include <rondo/device/cpu/isa.hpp>
#include <rondo/engine/job/job_context.hpp>
#include <rondo/topology/locality_groups.hpp>
#include <string>
#include <string_view>

namespace rondo::detail {

// "2 (node1 has ranks 0-3; node2 has ranks 4-7)"
inline std::string describe_places(const placement& places, const std::function<std::string(int)>& name) {
  constexpr int most_shown = 8;
  std::string list;
  int count = 0;
  for (int rank = 0; rank < places.size(); ++rank)
    if (places.leader(rank) == rank && ++count <= most_shown)
      list += text(count == 1 ? "" : "; ", name(rank), rank_list(places.host_ranks(rank)));
  return text(count, " (", list, count > most_shown ? "; ..." : "", ")");
}

inline std::string describe_locality(const locality& location) {
  std::string all;
  const auto add = [&](bool known, std::string_view what, text_arg which) {
    if (known) all += concatenate({all.empty() ? "near: " : ", ", what, which});
  };
  add(location.package >= 0, "package ", location.package);
  add(location.numa_node >= 0, "NUMA node ", location.numa_node);
  add(location.l3 >= 0, "L3 cache ", location.l3);
  add(!location.nic.empty(), "NIC ", location.nic);
  add(!location.gpu.empty(), "GPU ", location.gpu);
  return all.empty() ? all : all + "\n";
}

// Which of this host's interfaces carry TCP to other hosts, and what protects it. Until data has gone, those of the
// control links show which it will take.
[[gnu::cold]] inline std::string describe_network(const job_context& job) {
  if (job.hosts.one_host()) return "";
  const bool data_uses_tcp = job.transport_name.ends_with("tcp");
  std::vector<std::string> interfaces;
  job.control->with_connections([&](const connection_manager& connections) {
    interfaces = connections.interfaces_used(wire::purpose::tcp);
    if (interfaces.empty()) interfaces = connections.interfaces_used(wire::purpose::control);
  });
  std::string out;
  for (const std::string& each : interfaces)
    out += text(out.empty() ? text("network: ", data_uses_tcp ? "data" : "control", " goes over ") : ", ", each);
  if (!out.empty()) out += "\n";
  out += text("security: ", name_of(job.config.security));
  if (job.config.security != security_level::encrypted) return out + "; nothing is encrypted\n";
  return text(out, "; TCP between hosts is TLS 1.3",
              data_uses_tcp ? "" : text(", but what ", job.transport_name, " sends by itself is not encrypted"), "\n");
}

[[gnu::cold]] inline std::string describe_slowdowns(const job_context& job, const placement& hosts) {
  std::string notes;
  if (const core_contention here = job.peers()->contention_with(job.description.rank); here.oversubscribed())
    notes += text("slow: ", here.ranks(), " ranks share ", here.cores(), here.cores() == 1 ? " core" : " cores",
                  " here, so they take turns; start fewer, or bind them apart\n");
  if (hosts.one_host() && !job.shares_memory)
    notes += text("slow: all ranks could share memory, but the transport is ", job.transport_name, "\n");
  bool consecutive = true;
  for (int rank = 1; rank < hosts.size(); ++rank)
    consecutive &= hosts.leader(rank) == rank || hosts.same_host(rank - 1, rank);
  if (!consecutive)
    notes += "slow: a host's ranks are not consecutive, so more data crosses the network; place them by block\n";
  return notes;
}

[[gnu::cold]] inline std::string describe(const job_context& job, const comm_state& comm, const placement& hosts,
                                          const locality_groups& groups) {
  constexpr std::array<std::string_view, 4> kernels{"portable", "neon", "avx2", "avx512"};
  std::string out = text("rondo ", version, ", rank ", comm.rank, " of ", comm.size);
  if (comm.id != comm_state::whole_job)
    out += text(comm.origin == 0 ? ", split" : ", shrunk", " from a job in which it is rank ", job.description.rank,
                " of ", job.description.size);
  out += text("\nlauncher: ", job.description.launcher, "\n");
  if (!job.control) {
    out += text("hosts: 1 (", os::host_name(), ")\ntransport: none, for a job of one\n");
  } else {
    std::string_view why = job.hosts.one_host() ? "all ranks can share memory" : "the ranks are on several hosts";
    if (job.factory.name != "automatic") why = "the program or its options demand it";
    const auto host = [&](int rank) { return (*job.peers())[comm.in_job(rank)].host + " has "; };
    out += text("hosts: ", describe_places(hosts, host), "\ntransport: ", job.transport_name, ", because ", why, "\n",
                job.transport_remarks, describe_network(job));
  }
  if (!groups.level.empty())
    out +=
        text("groups by ", groups.level, ": ", describe_places(groups.together, [](int /*rank*/) { return ""; }), "\n");
  out += text(describe_locality(job.location), "algorithms: ", job.config.algorithms(),
              "\nkernels: ", kernels.at(static_cast<std::size_t>(cpu::best_isa())), "\n");
  return job.control ? out + describe_slowdowns(job, hosts) : out;
}

}  // namespace rondo::detail
