// The start-up exchange for a launcher that gives all ranks one host:port, or lets them derive it. One rank runs a
// rendezvous server there, and every rank, that one included, connects to it as a client.
#pragma once

#include <atomic>
#include <cstdint>
#include <iterator>
#include <optional>
#include <rondo/launch/exchange/rendezvous_client.hpp>
#include <rondo/launch/parse/host_port.hpp>
#include <rondo/launch/scheduler_identity.hpp>
#include <rondo/wire/listener_set.hpp>
#include <string>
#include <vector>

namespace rondo::detail {

struct by_address {
  // Which rank runs the server.
  enum class server : std::uint8_t {
    rank_0,
    this_rank,
    another_rank,
    first_reached  // every rank listens if it can, and the one that the others reach at `at` serves
  };

  int rank, size;
  host_port at;  // with port 0, the server takes a free one of `ports`, and the clients try them all
  server served_by = server::rank_0;
  std::string tag{};            // tells this job from another that uses the same port
  std::string fallback_host{};  // another name or address of the server's host, tried as well
  std::vector<port_range> ports{};
  bool accept_remote = false;  // listen on all addresses although `at` is loopback: other hosts use another name

  // Four ports computed from `tag`, for a launcher that reserves none. They lie below Linux's ephemeral ports and
  // Kubernetes' node ports.
  static std::vector<port_range> derived_ports(std::string_view tag) {
    const std::string digest = wire::sha256(tag);
    const int first = 20000 + ((((digest[0] & 0xff) << 8) | (digest[1] & 0xff)) % 9000);
    return {{.first = first, .last = first + 3}};
  }

  [[gnu::cold]] std::vector<std::string> operator()(const settings& config, const std::string& peer_info) const {
    const std::vector<int> port_list = candidate_ports(config);
    const bool must_serve = served_by == server::this_rank || (served_by == server::rank_0 && rank == 0);
    const wire::credentials credentials{.job = tag, .key = config.secret};
    const job_identity identity = identify_job(config, {.rank = rank, .size = size, .on_loopback = on_loopback()});
    os::address local_address;
    std::optional<rendezvous_server> local_server;
    if (must_serve || served_by == server::first_reached) {
      const std::vector<os::address> bound = addresses_to_bind(config);
      wire::listen_result listening;
      for (const int port : port_list) {
        listening = wire::listen_on(on_loopback() ? loopback_at(port) : bound, port);
        if (!listening.sockets.empty()) break;
      }
      if (listening.sockets.empty() && must_serve)
        blame(rank, errc::bootstrap, "rank ", rank, " cannot listen at ", describe(port_list), ": ",
              os::errno_text(listening.problem), "\nAnother job, or another rank ", rank, ", may be using the port.");
      if (!listening.sockets.empty()) {
        warn_if_no_secret(config, os::bound_port(listening.sockets.front()));
        wire::listener_set listeners;
        local_address = listeners.contact.addresses.front();
        std::ranges::move(listening.sockets, std::back_inserter(listeners.sockets));
        local_server.emplace(std::move(listeners.sockets), credentials, rendezvous_server::one_round, identity);
      }
    }

    // The rank that serves connects through a Unix socket, since the public address need not be reachable from its own
    // host. Under `first_reached`, a rank knows that it serves only once a client has reached it.
    const auto routes = [&] {
      return local_server && (must_serve || local_server->has_admitted_clients()) ? std::vector{local_address}
                                                                                  : resolve(port_list);
    };
    const bool at_rank_0 = served_by == server::rank_0;
    return rendezvous_client{.name = text(at_rank_0 ? "rank 0's" : "the", " rendezvous at ", describe(port_list)),
                             .routes = routes,
                             .credentials = credentials,
                             .rank = rank,
                             .size = size,
                             .server_ranks = std::vector<int>(at_rank_0 ? 1 : 0),
                             .identity = identity}
        .exchange(config, peer_info);
  }

 private:
  // The ports at which the server may be. RONDO_PORTS overrides the launcher's, since a firewall may allow no others.
  // The ranks' own listeners take ports from the start of that list, so the server takes them from the end.
  [[nodiscard]] std::vector<int> candidate_ports(const settings& config) const {
    constexpr std::size_t max_candidates = 16;
    if (at.port != 0) return {at.port};
    std::vector<port_range> allowed = config.ports.empty() ? ports : config.ports;
    std::vector<int> port_list;
    for (; !allowed.empty(); allowed.pop_back())
      for (int port = allowed.back().last; port >= allowed.back().first && port_list.size() < max_candidates; --port)
        port_list.push_back(port);
    return port_list;
  }

  [[nodiscard]] bool on_loopback() const { return at.loopback() && !accept_remote; }

  // The address to use for a loopback rendezvous at `port`. If the loopback interface is down, it is an abstract Unix
  // name derived from the IP address and port, which the same processes can reach.
  [[nodiscard]] std::vector<os::address> loopback_at(int port) const {
    const os::address ip = at.loopback().value_or(os::address{}).at(port);
    for (const os::interface& i : os::list_interfaces())
      if (i.ip.loopback()) return {ip};
    os::address name;
    wire::sha256(ip.to_string()).copy(reinterpret_cast<char*>(name.bytes.data()), name.bytes.size());
    return {name};
  }

  [[nodiscard]] std::vector<os::address> server_addresses() const {
    std::vector<os::address> hosts = at.resolve();
    if (!fallback_host.empty())
      for (const os::address& a : os::resolve(fallback_host, at.port))
        if (std::ranges::find(hosts, a) == hosts.end()) hosts.push_back(a);
    return hosts;
  }

  // Empty for all addresses. Name resolution may be slow, so the server does it only if RONDO_INTERFACE restricts it.
  [[nodiscard]] std::vector<os::address> addresses_to_bind(const settings& config) const {
    if (on_loopback() || config.interface.value.empty()) return {};
    return wire::listener_set::addresses_to_bind(config, server_addresses());
  }

  [[nodiscard]] std::vector<os::address> resolve(const std::vector<int>& port_list) const {
    const std::vector<os::address> hosts = server_addresses();
    std::vector<os::address> routes;
    for (const int port : port_list)
      for (const os::address& a : on_loopback() ? loopback_at(port) : hosts) routes.push_back(a.at(port));
    return routes;
  }

  [[nodiscard]] std::string describe(const std::vector<int>& port_list) const {
    const std::string first = host_port{at.host, port_list.front()}.to_string();
    return port_list.size() == 1 ? first : text(first, " or a port below it");
  }

  void warn_if_no_secret(const settings& config, int port) const {
    static std::atomic_flag warned;
    if (!on_loopback() && config.secret.empty() && !warned.test_and_set())
      config.log(log_level::warning,
                 text("whoever reaches port ", port,
                      " during start-up can join this job; set RONDO_SECRET on all ranks to prevent that"));
  }
};

}  // namespace rondo::detail
