// The transport that the job's placement calls for, or that the user's options demand.
#pragma once

#include <memory>
#include <rondo/transport/any_transport.hpp>
#include <rondo/transport/hybrid.hpp>
#include <rondo/transport/network_registry.hpp>
#include <rondo/transport/shm.hpp>
#include <rondo/transport/tcp.hpp>
#include <string>
#include <string_view>

namespace rondo {
namespace detail {

// All ranks have the same demand and the same placement, so all choose alike.
[[gnu::cold]] inline std::unique_ptr<any_transport> choose_transport(transport::context& job) {
  std::string_view wanted = context_access::config(job).transport;
  if (wanted == "automatic") wanted = context_access::hosts(job).one_host() ? "shm" : "shm+";
  if (wanted == "shm") return make_transport<transport::shm>(job);
  const bool with_shared_memory = wanted.starts_with("shm+");
  wanted.remove_prefix(with_shared_memory ? 4 : 0);
  if (const network_selector* const finder = registered_selector; finder != nullptr && wanted.empty())
    if (std::unique_ptr<any_transport> fast = finder->choose(job)) return fast;
  if (wanted.empty() || wanted == "tcp") return make_network<transport::tcp>(job, with_shared_memory);
  if (const network::maker make = find_network(wanted).make) return make(job, with_shared_memory);
  fail(errc::transport, "the transport ", wanted, " is demanded, but this program has only shm, tcp",
       registered_network_names(), "\nInclude <rondo/", wanted, ".hpp> in it, or link it to rondo::", wanted, ".");
}

}  // namespace detail

namespace transport {

// A communicator holds the chosen transport itself. These members serve one that wraps `automatic`.
class automatic {
 public:
  explicit automatic(context& job) : chosen_{detail::choose_transport(job)} {}

  static constexpr std::string_view name() { return "automatic"; }
  [[nodiscard]] link_costs costs() const { return chosen_->costs(); }
  [[nodiscard]] bool shares_memory() const { return chosen_->shares_memory(); }
  [[nodiscard]] std::optional<std::uint64_t> takes_device_memory(const transfer& sample) const {
    return chosen_->takes_device_memory(sample);
  }
  void send(transfer& item) { chosen_->send(item); }
  void receive(transfer& item) { chosen_->receive(item); }
  bool progress() { return chosen_->progress(); }
  void cancel(std::uint64_t communicator) { chosen_->cancel(communicator); }
  void drain() { chosen_->drain(); }
  bool watch(detail::os::poll_set& set) { return chosen_->watch(set); }
  bool delivered() { return chosen_->delivered(); }

 private:
  std::unique_ptr<detail::any_transport> chosen_;
};

}  // namespace transport

namespace detail {

// A policy named in the program outranks RONDO_TRANSPORT, but must not contradict options.transport.
template <transport_policy Transport>
transport_factory transport_factory_for(const settings& config) {
  if constexpr (std::same_as<Transport, transport::automatic>) {
    return {std::string{config.transport}, choose_transport};
  } else {
    std::string name{Transport::name()};
    if (config.user_options.transport && config.transport != "automatic" && config.transport != name)
      fail(errc::invalid_argument, "options.transport is ", config.transport, ", but this communicator's type says ",
           name);
    return {std::move(name), make_transport<Transport>};
  }
}

}  // namespace detail
}  // namespace rondo
