// Wireup: all ranks open UCX or libfabric, exchange their addresses, and agree on limits. Either all succeed, or all
// throw the same error, so that they can fall back to another network together.
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/os/signal_guard.hpp>
#include <rondo/transport/context.hpp>
#include <rondo/transport/fabric/context.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

using fabric_opener = std::unique_ptr<fabric_context> (*)(const transport::context&);

template <class Library>
std::unique_ptr<fabric_context> open_fabric(const transport::context& job) {
  return std::make_unique<Library>(job);
}

// `errors` holds each rank's error text, which is empty if that rank has succeeded.
inline void throw_if_any_failed(const transport::context& job, std::string_view name,
                                const std::vector<std::string>& errors) {
  std::vector<int> at_fault;
  for (int rank = 0; rank < job.size(); ++rank)
    if (!errors[static_cast<std::size_t>(rank)].empty()) at_fault.push_back(rank);
  if (at_fault.empty()) return;
  throw error{errc::transport,
              text(internals(job).control.ranks().name(at_fault[0]), " cannot use ", name, ": ",
                   errors[static_cast<std::size_t>(at_fault[0])]),
              at_fault};
}

struct wireup {
  // Collective. Each rank contributes its error text and, if that is empty, its provider, address and limits.
  [[gnu::cold]] wireup(const transport::context& job, std::string_view name, fabric_opener open) {
    std::string own_info;
    try {
      library = open(job);
      if (internals(job).requires_hardware && !library->on_hardware)
        fail(errc::transport, "it would run in software, as ", library->description);
      endpoint = library->open_endpoint();
      const auto [packet_bytes, eager_bytes, fragment_bytes, costs] = library->limits;
      own_info = wire::pack("", library->provider, endpoint->address(), packet_bytes, eager_bytes, fragment_bytes,
                            costs.megabytes_per_second, costs.full_message_bytes, costs.latency_ns, costs.message_ns);
    } catch (const error& problem) {
      own_info = wire::pack(problem.message());
    }

    const std::vector<std::string> infos = job.allgather(own_info);
    std::vector<wire::reader> all(infos.begin(), infos.end());
    const auto next_of_all = [&] {
      std::vector<std::string> fields(all.size());
      std::ranges::transform(all, fields.begin(), [](wire::reader& in) { return std::string{in.bytes()}; });
      return fields;
    };
    throw_if_any_failed(job, name, next_of_all());
    wire::require_same_value(text("provider of ", name), next_of_all());
    addresses = next_of_all();
    limits = library->limits;
    for (wire::reader& in : all) {
      for (std::uint64_t* const most : {&limits.packet_bytes, &limits.eager_bytes, &limits.fragment_bytes,
                                        &limits.costs.megabytes_per_second, &limits.costs.full_message_bytes})
        *most = std::min(*most, std::max<std::uint64_t>(in.number(), 1));
      for (std::uint64_t* const least : {&limits.costs.latency_ns, &limits.costs.message_ns})
        *least = std::max(*least, in.number());
    }
  }

  std::unique_ptr<fabric_context> library;
  std::unique_ptr<fabric_endpoint> endpoint;  // for packets
  std::vector<std::string> addresses;         // of each rank's packet endpoint
  fabric_limits limits{};
};

// Collective. Each rank sends an empty message to the next, and all throw if one does not arrive. An active port may
// lead nowhere, as with RoCE on a network that is not configured for it.
[[gnu::cold]] void test_connectivity(const transport::context& job, std::string_view name, auto& network) {
  const transport::envelope label{.communicator = ~std::uint64_t{0}};
  transport::transfer out{.peer = (job.rank() + 1) % job.size(), .label = label};
  transport::transfer in{.peer = (job.rank() + job.size() - 1) % job.size(), .label = label};
  network.receive(in);
  network.send(out);
  const stopwatch waited;
  const interval limit = std::min<interval>(internals(job).config.liveness, 10s);
  using status = transport::transfer::status;
  while ((in.state == status::pending || out.state == status::pending) && waited.elapsed() < limit)
    if (!network.progress()) os::sleep_for(100us);
  network.cancel(label.communicator);
  throw_if_any_failed(job, name,
                      job.allgather(in.state == status::done ? "" : text("nothing came from rank ", in.peer)));
}

}  // namespace rondo::detail
