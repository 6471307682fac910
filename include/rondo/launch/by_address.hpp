// Joining at host:port, where rank 0 listens.
#pragma once

#include <atomic>
#include <optional>
#include <rondo/launch/rendezvous_client.hpp>
#include <rondo/wire/contact.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

struct endpoint {
  std::string host;
  int port = 0;

  [[gnu::cold]] static endpoint parse(const setting& given) {
    const std::string_view words = trimmed(given.value);
    const std::size_t colon = words.rfind(':');
    std::string_view host = words.substr(0, colon);
    const bool bracketed = host.starts_with('[') && host.ends_with(']');
    if (bracketed) host = host.substr(1, host.size() - 2);
    const int port = colon == std::string_view::npos ? 0 : whole_number(words.substr(colon + 1), 1, 65535).value_or(0);
    if (port == 0 || host.empty() || host.find_first_of(bracketed ? " []/" : " []/:") != std::string_view::npos)
      given.refuse("expected host:port, as in node0:29400 or [fd00::1]:29400, with a port from 1 to 65535");
    return {.host = std::string{host}, .port = port};
  }

  // A host's own name may resolve to loopback there and nowhere else, so only the spelling counts.
  [[nodiscard, gnu::cold]] std::optional<os::address> loopback() const {
    const std::optional<os::address> ip = os::address::parse(keyword(host) == "localhost" ? "127.0.0.1" : host);
    return ip && ip->loopback() ? std::optional{ip->at(port)} : std::nullopt;
  }

  [[nodiscard]] std::vector<os::address> resolve() const {
    const std::optional<os::address> local = loopback();
    return local ? std::vector{*local} : os::resolve(host, port);
  }

  [[nodiscard]] std::string spell() const {
    return host.find(':') == std::string::npos ? text(host, ":", port) : text("[", host, "]:", port);
  }
};

[[gnu::cold]] inline os::descriptor open_rendezvous(const endpoint& at, const settings& chosen) {
  const std::optional<os::address> local = at.loopback();
  os::attempt made = local ? os::listen_at(*local) : wire::listen_everywhere(at.port);
  if (!made.socket)
    blame(0, errc::bootstrap, "rank 0 cannot listen at ", at.spell(), ": ", os::explain(made.problem),
          "\nAnother job, or another rank 0, may be using the port.");
  static std::atomic_flag warned;
  if (!local && chosen.secret.empty() && !warned.test_and_set())
    chosen.log(log_level::warning,
               text("whoever reaches port ", at.port,
                    " during start-up can join this job; set RONDO_SECRET on all ranks to prevent that"));
  return std::move(made.socket);
}

[[gnu::cold]] inline card_exchange by_address(const endpoint& at, int rank, int size) {
  return [=](const settings& chosen, const std::string& card) {
    rendezvous_client client{.name = text("rank 0's rendezvous at ", at.spell()),
                             .routes = [&] { return at.resolve(); },
                             .key = chosen.secret,
                             .rank = rank,
                             .size = size,
                             .host = {0}};
    if (rank != 0) return client.exchange(chosen, card);

    // Rank 0 takes a Unix socket, since the address that others use need not work from here.
    wire::doors own;
    own.sockets.push_back(open_rendezvous(at, chosen));
    // NOLINTNEXTLINE(misc-const-correctness): its thread changes it
    rendezvous_server server{std::move(own.sockets), chosen.secret, rendezvous_server::one_round};
    client.routes = [&] { return own.where.addresses; };
    return client.exchange(chosen, card);
  };
}

}  // namespace rondo::detail
