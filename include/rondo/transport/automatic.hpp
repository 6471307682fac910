// Chooses the job's transport, and defines the entry points through which api/transports.hpp makes the built-in ones.
#pragma once

#include <memory>
#include <rondo/transport/network_registry.hpp>
#include <rondo/transport/shm.hpp>
#include <rondo/transport/tcp/transport.hpp>
#include <string>
#include <string_view>

namespace rondo::detail {

inline std::unique_ptr<any_transport> entry::make_tcp_transport(transport::context& job) {
  return make_transport<tcp_transport>(job);
}

// All ranks have the same setting and the same placement, so all choose alike.
[[gnu::cold]] inline std::unique_ptr<any_transport> entry::make_automatic_transport(transport::context& job) {
  std::string_view wanted = internals(job).config.transport;
  if (wanted == "automatic") wanted = internals(job).hosts.one_host() ? "shm" : "shm+";
  if (wanted == "shm") return make_shm_transport(job);
  const bool with_shared_memory = wanted.starts_with("shm+");
  wanted.remove_prefix(with_shared_memory ? 4 : 0);
  if (const network_selector* const selector = registered_selector; selector != nullptr && wanted.empty())
    if (std::unique_ptr<any_transport> fast = selector->choose(job)) return fast;
  if (wanted.empty() || wanted == "tcp") return make_network<tcp_transport>(job, with_shared_memory);
  if (const network::maker make = find_network(wanted).make) return make(job, with_shared_memory);
  fail(errc::transport, "the transport ", wanted, " is demanded, but this program has only shm, tcp",
       registered_network_names(), "\nInclude <rondo/", wanted, ".hpp> in it, or link it to rondo::", wanted, ".");
}

// A policy in the communicator's type outranks RONDO_TRANSPORT, but must not contradict options.transport.
inline transport_factory reconcile_transport(transport_factory from_type, const settings& config) {
  if (from_type.name.empty()) return {std::string{config.transport}, from_type.make};
  if (config.user_options.transport && config.transport != "automatic" && config.transport != from_type.name)
    fail(errc::invalid_argument, "options.transport is ", config.transport, ", but this communicator's type says ",
         from_type.name);
  return from_type;
}

}  // namespace rondo::detail
