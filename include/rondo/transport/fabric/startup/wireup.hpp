// Wireup: all ranks open UCX or libfabric, exchange their addresses, and agree on limits. Either all succeed, or all
// throw the same error, so that they can fall back to another network together.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <optional>
#include <rondo/os/locked_memory.hpp>
#include <rondo/transport/context.hpp>
#include <rondo/transport/fabric/context.hpp>
#include <rondo/transport/protocol/frame.hpp>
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

// Ends an error message that the limit on locked memory may explain. It is empty if there is no such limit.
inline std::string note_on_locked_memory() {
  const std::optional<std::uint64_t> limit = os::raise_locked_memory_limit();
  return limit ? text("; `ulimit -l` allows ", *limit >> 10, " KiB of locked memory") : "";
}

struct wireup {
  // Collective. Each rank contributes its error text and, if that is empty, its provider, address and limits.
  [[gnu::cold]] wireup(const transport::context& job, std::string_view name, fabric_opener open) {
    std::string own_info;
    try {
      library = open(job);
      if (internals(job).requires_hardware && !library->on_hardware)
        fail(errc::transport, "it would run in software, as ", library->description);
      open_endpoints();
      const fabric_limits& own = library->limits;
      own_info = wire::pack("", library->provider, packet_endpoint->address(), library->on_hardware, own.packet_bytes,
                            own.eager_bytes, own.fragment_bytes, own.costs.megabytes_per_second,
                            own.costs.full_message_bytes, own.costs.latency_ns, own.costs.message_ns);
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
      on_hardware |= in.number() != 0;
      for (std::uint64_t* const most : {&limits.packet_bytes, &limits.eager_bytes, &limits.fragment_bytes,
                                        &limits.costs.megabytes_per_second, &limits.costs.full_message_bytes})
        *most = std::min(*most, std::max<std::uint64_t>(in.number(), 1));
      for (std::uint64_t* const least : {&limits.costs.latency_ns, &limits.costs.message_ns})
        *least = std::max(*least, in.number());
    }
    const std::uint32_t bytes_per_credit = credit::allowance(job.size()).bytes / fabric_limits::credits_per_peer;
    limits.credit_bits = std::countr_zero(std::bit_floor(bytes_per_credit));
    limits.eager_bytes =
        std::min(limits.eager_bytes, std::uint64_t{fabric_limits::credits_per_peer} << limits.credit_bits);
  }

  std::unique_ptr<fabric_endpoint> open_bulk_endpoint() {
    return first_bulk_endpoint_ ? std::move(first_bulk_endpoint_) : library->open_bulk_endpoint();
  }

  std::unique_ptr<fabric_context> library;
  std::unique_ptr<fabric_endpoint> packet_endpoint;
  std::vector<std::string> addresses;  // of each rank's packet endpoint
  fabric_limits limits{};
  bool on_hardware = false;  // some rank has opened an adapter

 private:
  // An adapter may lack the locked memory or the contexts for a bulk endpoint, so there one is opened now, while all
  // ranks can still fall back.
  void open_endpoints() {
    if (!library->on_hardware) {
      packet_endpoint = library->open_endpoint();
      return;
    }
    const std::uint64_t needed = library->lockable_bytes;
    if (os::raise_locked_memory_limit().value_or(needed) < needed && !library->can_register(needed))
      fail(errc::transport, "RDMA needs to lock ", needed >> 20, " MiB", note_on_locked_memory(),
           "\nSet `ulimit -l unlimited`, in the launcher's daemon or the container too.");
    packet_endpoint = library->open_endpoint();
    first_bulk_endpoint_ = library->open_bulk_endpoint();
  }

  std::unique_ptr<fabric_endpoint> first_bulk_endpoint_;
};

}  // namespace rondo::detail
