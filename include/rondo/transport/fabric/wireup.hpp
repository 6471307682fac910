// How a job's ranks open a library together. All succeed, or all throw the same error.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <rondo/os/signal_guard.hpp>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/transport/policy.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

using fabric_opener = std::unique_ptr<fabric> (*)(const transport::context&);

template <class Library>
std::unique_ptr<fabric> open_fabric(const transport::context& job) {
  return std::make_unique<Library>(job);
}

// A rank's complaint is empty if it has none.
[[gnu::cold]] inline void require_content(const transport::context& job, std::string_view name,
                                          const std::vector<std::string>& complaints) {
  std::vector<int> at_fault;
  for (int rank = 0; rank < job.size(); ++rank)
    if (!complaints[static_cast<std::size_t>(rank)].empty()) at_fault.push_back(rank);
  if (at_fault.empty()) return;
  throw error{errc::transport,
              text(context_access::control(job).ranks().name(at_fault[0]), " cannot use ", name, ": ",
                   complaints[static_cast<std::size_t>(at_fault[0])]),
              at_fault};
}

struct meeting {
  [[gnu::cold]] meeting(const transport::context& job, std::string_view name, fabric_opener open) {
    std::string card;
    try {
      library = open(job);
      if (context_access::requires_hardware(job) && !library->on_hardware)
        fail(errc::transport, "it would run in software, as ", library->description);
      door = library->open_port();
      const auto [letter, eager, fragment, costs] = library->limits;
      card = wire::pack("", library->dialect, door->address(), letter, eager, fragment, costs.megabytes_per_second,
                        costs.full_message_bytes, costs.latency_ns, costs.message_ns);
    } catch (const error& problem) {
      card = wire::pack(problem.message());
    }

    const std::vector<std::string> cards = job.allgather(card);
    std::vector<wire::reader> all(cards.begin(), cards.end());
    const auto next_of_all = [&] {
      std::vector<std::string> words(all.size());
      std::ranges::transform(all, words.begin(), [](wire::reader& in) { return std::string{in.bytes()}; });
      return words;
    };
    require_content(job, name, next_of_all());
    wire::require_same_value(text("provider of ", name), next_of_all());
    addresses = next_of_all();
    limits = library->limits;
    for (wire::reader& in : all) {
      for (std::uint64_t* const most : {&limits.letter_bytes, &limits.eager_bytes, &limits.fragment_bytes,
                                        &limits.costs.megabytes_per_second, &limits.costs.full_message_bytes})
        *most = std::min(*most, std::max<std::uint64_t>(in.number(), 1));
      for (std::uint64_t* const least : {&limits.costs.latency_ns, &limits.costs.message_ns})
        *least = std::max(*least, in.number());
    }
  }

  std::unique_ptr<fabric> library;
  std::unique_ptr<port> door;          // for letters
  std::vector<std::string> addresses;  // of each rank's door
  fabric_limits limits{};
};

// Collective. A port that is up may lead nowhere, as RoCE does on a network that is not set up for it. So each rank
// passes an empty message to the next.
[[gnu::cold]] void try_out(const transport::context& job, std::string_view name, auto& carrier) {
  const transport::envelope label{.communicator = ~std::uint64_t{0}};
  transport::transfer out{.peer = (job.rank() + 1) % job.size(), .label = label};
  transport::transfer in{.peer = (job.rank() + job.size() - 1) % job.size(), .label = label};
  carrier.receive(in);
  carrier.send(out);
  const instant limit = clock::now() + std::min<interval>(context_access::config(job).liveness, 10s);
  using status = transport::transfer::status;
  while ((in.state == status::pending || out.state == status::pending) && clock::now() < limit)
    if (!carrier.progress()) os::sleep_for(100us);
  carrier.cancel(label.communicator);
  require_content(job, name, job.allgather(in.state == status::done ? "" : text("nothing came from rank ", in.peer)));
}

}  // namespace rondo::detail
