// Tests at start-up that RDMA adapters lead somewhere, and finds how fast they are. An active port may lead nowhere, as
// with RoCE on a network that is not configured for it.
#pragma once

#include <algorithm>
#include <list>
#include <map>
#include <rondo/os/memory.hpp>
#include <rondo/transport/fabric/startup/wireup.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

// For each rank, the one that it sends to: a rank of the next host, since a library may reach those of its own host
// without an adapter. That rank is one place further on, so it has the next adapter if there are several. On one host
// it is the next rank.
inline std::vector<int> test_partners(const placement& hosts) {
  const bool one_host = hosts.one_host();
  std::map<int, std::vector<int>> groups;
  for (int rank = 0; rank < hosts.size(); ++rank) groups[one_host ? rank : hosts.leader(rank)].push_back(rank);
  std::vector<int> partners(static_cast<std::size_t>(hosts.size()));
  const std::vector<int>* senders = &groups.rbegin()->second;
  for (const auto& [leader, receivers] : groups) {
    for (std::size_t i = 0; i < senders->size(); ++i)
      partners[static_cast<std::size_t>((*senders)[i])] = receivers[(i + 1) % receivers.size()];
    senders = &receivers;
  }
  return partners;
}

// Sends this rank's partner a long message, which needs packets, a bulk endpoint and registered memory. Returns what
// went wrong, or nothing.
[[gnu::cold]] std::string exchange_test_messages(const transport::context& job, const std::vector<int>& partners,
                                                 auto& network) {
  using status = transport::transfer::status;
  const transport::envelope label{.communicator = ~std::uint64_t{0}, .bytes = 512 << 10};
  const os::mapping memory = os::map_private(2 * label.bytes);
  std::list<transport::transfer> transfers;
  const auto add = [&](int peer, std::size_t offset) -> transport::transfer& {
    return transfers.emplace_back(transport::transfer{.peer = peer, .label = label, .data = memory.get() + offset});
  };
  const auto is_pending = [](const transport::transfer& each) { return each.state == status::pending; };
  const auto is_lost = [](const transport::transfer& each) { return each.state > status::done; };
  // `automatic` has another network to try, and gives up sooner.
  const interval limit = internals(job).requires_hardware ? 10s : 60s;
  std::string problem;
  try {
    for (int rank = 0; rank < job.size(); ++rank)
      if (partners[static_cast<std::size_t>(rank)] == job.rank()) network.receive(add(rank, 0));
    network.send(add(partners[static_cast<std::size_t>(job.rank())], label.bytes));
    const stopwatch waited;
    for (interval next_drain = 100ms; std::ranges::any_of(transfers, is_pending) &&
                                      std::ranges::none_of(transfers, is_lost) && waited.elapsed() < limit;) {
      if (!network.progress()) os::sleep_for(100us);
      if (waited.elapsed() < next_drain) continue;
      network.drain();  // which reports the transfers that the library has failed
      next_drain += 100ms;
    }
    auto failed = std::ranges::find_if(transfers, is_lost);
    if (failed == transfers.end()) failed = std::ranges::find_if(transfers, is_pending);
    if (failed != transfers.end())
      problem = text(&*failed == &transfers.back() ? "a test message did not reach rank " : "nothing came from rank ",
                     failed->peer, failed->cause != nullptr ? text(": ", failed->cause) : "", note_on_locked_memory());
  } catch (const error& thrown) {
    problem = thrown.message();
  }
  network.cancel(label.communicator);
  return problem;
}

// Collective. All ranks throw if a test message fails. Otherwise they get the costs of the slowest path. `path_to` asks
// the library about its connection to a rank.
[[gnu::cold]] transport::link_costs test_paths(const transport::context& job, std::string_view name, auto& network,
                                               auto path_to) {
  const std::vector<int> partners = test_partners(internals(job).hosts);
  const int partner = partners[static_cast<std::size_t>(job.rank())];
  std::string problem = exchange_test_messages(job, partners, network);
  const fabric_path path = problem.empty() ? path_to(partner) : fabric_path{};
  if (problem.empty() && !path.on_hardware && internals(job).requires_hardware)
    problem = text("it would reach rank ", partner, " in software, and not by an adapter");

  // Other ranks may need this one to poll, for a connection or for the end of a message.
  const std::vector<std::string> reports = internals(job).allgather_while(
      wire::pack(problem, path.on_hardware, path.megabytes_per_second), [&] { network.drain(); });
  std::vector<std::string> problems;
  bool on_hardware = true;
  std::uint64_t slowest = 0;
  for (const std::string& report : reports) {
    wire::reader in{report};
    problems.emplace_back(in.bytes());
    on_hardware &= in.number() != 0;
    const std::uint64_t rate = in.number();
    if (rate != 0 && (slowest == 0 || rate < slowest)) slowest = rate;
  }
  throw_if_any_failed(job, name, problems);
  if (!on_hardware) return internals(job).hosts.one_host() ? network.costs() : kernel_costs;
  return slowest != 0 ? hardware_costs(slowest) : hardware_costs();
}

}  // namespace rondo::detail
