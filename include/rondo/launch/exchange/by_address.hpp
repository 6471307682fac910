// The start-up exchange for a launcher that gives all ranks one host:port, or lets them derive it. One rank runs a
// rendezvous server there, and every rank, that one included, connects to it as a client.
#pragma once

#include <cstdint>
#include <memory>
#include <rondo/launch/exchange/rendezvous_client.hpp>
#include <rondo/launch/parse/host_port.hpp>
#include <rondo/launch/scheduler_identity.hpp>
#include <rondo/wire/connect/listener_set.hpp>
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

  [[gnu::cold]] exchange_result operator()(const settings& config, const std::string& peer_info) const {
    const std::vector<int> port_list = candidate_ports(config);
    const bool must_serve = served_by == server::this_rank || (served_by == server::rank_0 && rank == 0);
    const rendezvous_credentials credentials{tag, {.security = config.security, .shared_key = config.secret}};
    const job_identity identity = identify_job(config, {.rank = rank, .size = size, .on_loopback = on_loopback()});
    os::address local_address;
    std::shared_ptr<rendezvous_server> local_server;
    if (must_serve || served_by == server::first_reached) {
      wire::listen_result listening = listen(config, port_list);
      if (listening.opened.empty() && must_serve)
        blame(rank, errc::bootstrap, "rank ", rank, " cannot listen at ", describe(port_list), ": ",
              os::errno_text(listening.problem), "\nAnother job, or another rank ", rank, ", may be using the port.");
      if (!listening.opened.empty()) {
        local_address = listening.opened.front()->address;
        local_server = std::make_shared<rendezvous_server>(std::move(listening.opened), credentials,
                                                           rendezvous_server::one_round, identity);
      }
    }

    // The rank that serves connects through a Unix socket, since the public address need not be reachable from its own
    // host. Under `first_reached`, a rank knows that it serves only once a client has reached it.
    const auto routes = [&] {
      return local_server && (must_serve || local_server->has_admitted_clients()) ? std::vector{local_address}
                                                                                  : resolve(port_list);
    };
    const bool at_rank_0 = served_by == server::rank_0;
    const rendezvous_client client{.name = text(at_rank_0 ? "rank 0's" : "the", " rendezvous at ", describe(port_list)),
                                   .routes = routes,
                                   .server = credentials,
                                   .rank = rank,
                                   .size = size,
                                   .server_ranks = std::vector<int>(at_rank_0 ? 1 : 0),
                                   .identity = identity};
    exchange_result met = client.exchange(config, peer_info);
    met.servers.push_back(local_server);
    if (config.security == security_level::encrypted || on_loopback())
      met.shared_key = key_from_private(met.peer_infos);
    return met;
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

  // Beside each TCP address the server has an abstract Unix name that is derived from it. Ranks of its own host come
  // there, so that the kernel can say which user they are. It also serves if the loopback interface is down.
  static os::address unix_name_for(const os::address& tcp) {
    os::address name;
    const std::string_view ip{reinterpret_cast<const char*>(tcp.bytes.data()), tcp.bytes.size()};
    wire::sha256(wire::pack(ip, tcp.port)).copy(reinterpret_cast<char*>(name.bytes.data()), name.bytes.size());
    return name;
  }

  // At the first free port. The Unix names come first, and open first, so a rank that finds the port also finds them.
  [[nodiscard]] wire::listen_result listen(const settings& config, const std::vector<int>& port_list) const {
    const std::vector<os::address> bound = addresses_to_bind(config);
    wire::listen_result all;
    for (const int port : port_list) {
      std::vector<os::address> names;
      for (const os::address& a : bound.empty() ? std::vector{os::address{}} : bound) {
        const os::address name = unix_name_for(a.at(port));
        if (std::ranges::count(names, name) == 0) names.push_back(name);
      }
      all = wire::listen_on(names, 0, wire::sharing::exclusive);
      if (all.opened.empty()) continue;
      const wire::listen_result tcp =
          bound.empty() ? wire::listen_everywhere(port) : wire::listen_on(bound, port, wire::sharing::exclusive);
      all.opened.insert(all.opened.end(), tcp.opened.begin(), tcp.opened.end());
      if (!tcp.opened.empty() || (on_loopback() && tcp.problem == EADDRNOTAVAIL)) break;
      all = tcp;
    }
    return all;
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
    if (on_loopback()) return at.resolve();
    if (config.interface.value.empty()) return {};
    return wire::listener_set::addresses_to_bind(config, server_addresses());
  }

  [[nodiscard]] std::vector<os::address> resolve(const std::vector<int>& port_list) const {
    const std::vector<os::address> hosts = server_addresses();
    const std::vector<os::interface> own = os::list_interfaces();
    std::vector<os::address> routes;
    for (const int port : port_list)
      for (const os::address& a : hosts) {
        if (a.loopback() || os::find_interface(own, a) != nullptr)
          routes.insert(routes.end(), {unix_name_for(a.at(port)), unix_name_for(os::address{}.at(port))});
        routes.push_back(a.at(port));
      }
    return routes;
  }

  [[nodiscard]] std::string describe(const std::vector<int>& port_list) const {
    const std::string first = host_port{at.host, port_list.front()}.to_string();
    return port_list.size() == 1 ? first : text(first, " or a port below it");
  }
};

}  // namespace rondo::detail
