// Dials and accepts all of a rank's connections, for control, data and shared memory, and holds each until its user
// takes it.
#pragma once

#include <algorithm>
#include <list>
#include <optional>
#include <rondo/wire/connect/acceptor.hpp>
#include <rondo/wire/connect/dialer.hpp>
#include <rondo/wire/peer_table.hpp>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace rondo::detail {

class connection_manager {
 public:
  struct failure {
    wire::connection_key key;
    error cause;
  };

  connection_manager(const wire::peer_table& ranks, wire::acceptor acceptor, interval liveness)
      : connect_timeout{std::max<interval>(liveness, 5s)},
        ranks_{ranks},
        liveness_{liveness},
        acceptor_{std::move(acceptor)} {
    acceptor_.open(ranks.self());
  }

  // TCP data takes only TCP, and shared memory only the Unix socket. A control link takes that too where it can, since
  // the end of a Unix connection proves the end of its process. The peer's address `first`, if given, is tried first.
  [[nodiscard]] wire::dial_request request_for(const wire::connection_key& key, const os::address& first = {}) const {
    std::vector<os::address> routes =
        wire::routes_to(ranks_[key.peer].contact, ranks_[ranks_.rank()].contact.network, interfaces_);
    std::erase_if(routes, [&](const os::address& a) {
      if (key.purpose == wire::purpose::control) return a.loopback();
      return (a.family == os::address::local) == (key.purpose == wire::purpose::tcp);
    });
    const auto found = std::ranges::find(routes, first.at(0), [](const os::address& a) { return a.at(0); });
    if (found != routes.end()) std::rotate(routes.begin(), found, found + 1);
    return {.routes = std::move(routes),
            .acceptor = ranks_[key.peer].acceptor_id(),
            .key = key,
            .retry_period = wire::first_retry_period(liveness_)};
  }

  // Dials until the peer answers, refuses, or has not answered for `connect_timeout`.
  void dial(const wire::connection_key& key) { dials_.push_back({.dialer = {request_for(key), ranks_.self()}}); }

  // Dials until the peer answers, or `cancel_dials` is called.
  void keep_dialing(const wire::dial_request& request) {
    dials_.push_back({.dialer = {request, ranks_.self()}, .may_fail = false});
  }

  void cancel_dials(wire::purpose purpose, int peer) {
    dials_.remove_if([&](const outgoing& c) { return c.is_for(purpose, peer); });
  }

  // What has become of the dial that is under way, or an empty string if there is none.
  [[nodiscard]] std::string dial_report(wire::purpose purpose, int peer) const {
    for (const outgoing& c : dials_)
      if (c.is_for(purpose, peer)) return c.dialer.report();
    return "";
  }

  // Returns how many connections have opened. Dials that have failed are added to `failures`.
  [[gnu::cold]] std::size_t advance(std::list<failure>& failures) {
    std::vector<wire::connection> opened;
    acceptor_.advance(opened);
    dials_.remove_if([&](outgoing& c) {
      if (wire::connection made = c.dialer.advance()) {
        opened.push_back(std::move(made));
        return true;
      }
      if (!c.has_failed(connect_timeout)) return false;
      failures.push_back({c.dialer.key(), explain(c.dialer)});
      return true;
    });
    std::erase_if(opened, [&](const wire::connection& c) {
      return c.key.peer >= ranks_.size() || c.key.peer == ranks_.rank() || c.key.purpose == wire::purpose::rendezvous;
    });
    for (wire::connection& c : opened) {
      note_opened(c);
      ready_.push_back(std::move(c));
    }
    return opened.size();
  }

  // Returns an empty connection if none has that purpose and id.
  wire::connection take(wire::purpose purpose, std::optional<std::uint64_t> id = {}) {
    const auto found = std::ranges::find_if(ready_, [&](const wire::connection& c) {
      return c.key.purpose == purpose && c.key.id == id.value_or(c.key.id);
    });
    if (found == ready_.end()) return {};
    wire::connection taken = std::move(*found);
    ready_.erase(found);
    return taken;
  }

  void watch(os::poll_set& set, instant& wake_at) const {
    acceptor_.watch(set);
    for (const outgoing& c : dials_) c.dialer.watch(set, wake_at);
  }

  [[nodiscard]] const std::vector<os::interface>& interfaces() const { return interfaces_; }

  // Such as "eth0 (10.0.0.1)", for one of this host's addresses.
  [[nodiscard]] std::string interface_with(const os::address& own) const {
    const os::interface* const found = os::find_interface(interfaces_, own);
    return found != nullptr ? text(found->name, " (", own.at(0).to_string(), ")") : own.at(0).to_string();
  }

  // The interfaces by which the newest connections for that purpose leave this host.
  [[nodiscard]] std::vector<std::string> interfaces_used(wire::purpose purpose) const {
    std::vector<std::string> names;
    for (const auto& [used_for, peer, id, name] : interfaces_used_)
      if (used_for == purpose && std::ranges::count(names, name) == 0) names.push_back(name);
    return names;
  }

  void close_to_other_hosts() { acceptor_.close_to_other_hosts(); }

  void close() {
    acceptor_.close();
    dials_.clear();
    ready_.clear();
  }

  const interval connect_timeout;  // for a peer that does not answer

 private:
  struct outgoing {
    wire::dialer dialer;
    bool may_fail = true;
    stopwatch age{};

    [[nodiscard]] bool is_for(wire::purpose purpose, int peer) const {
      return dialer.key().purpose == purpose && dialer.key().peer == peer;
    }

    // An address that fails without a refusal may be in a gap of the network.
    [[nodiscard]] bool has_failed(interval timeout) const {
      const bool hopeless = dialer.exhausted() && (dialer.refused() != wire::refusals::none || !dialer.has_routes());
      return may_fail && (hopeless || dialer.rejected() || age.elapsed() >= timeout);
    }
  };

  void note_opened(const wire::connection& c) {
    const os::descriptor& socket = c.socket.descriptor();
    if (c.key.purpose > wire::purpose::tcp || !wire::leaves_host(socket)) return;
    if (c.key.purpose == wire::purpose::tcp) os::keep_alive(socket, wire::keep_alive_period(liveness_));
    // A stream's first connection replaces all of its earlier ones.
    auto earlier = interfaces_used_.lower_bound({c.key.purpose, c.key.peer, 0, ""});
    while (!c.key.is_further_subflow() && earlier != interfaces_used_.end() &&
           std::get<wire::purpose>(*earlier) == c.key.purpose && std::get<int>(*earlier) == c.key.peer)
      earlier = interfaces_used_.erase(earlier);
    interfaces_used_.emplace(c.key.purpose, c.key.peer, c.key.id, interface_with(os::own_address(socket)));
  }

  [[nodiscard, gnu::cold]] error explain(const wire::dialer& dialer) const {
    const int peer = dialer.key().peer;
    const bool at_start_up = dialer.key().purpose == wire::purpose::control;
    const std::string what =
        text(ranks_.name(ranks_.rank()), " cannot connect to ", ranks_.name(peer), ": ", dialer.report());
    if (const std::optional<wire::rejection>& rejected = dialer.rejected())
      return {rejected->code, text(what, "\n", rejected->advice), {peer}};
    if (ranks_.same_network(peer) && dialer.exhausted())
      return {errc::peer_lost,
              text(what, at_start_up ? "\nIt died or gave up during start-up" : "\nIt has left or died",
                   "; see its own output."),
              {peer}};
    return {
        at_start_up ? errc::bootstrap : errc::transport,
        text(what, "\nIf it is alive, check the firewall; RONDO_PORTS, RONDO_INTERFACE and RONDO_ADVERTISE may help."),
        {peer}};
  }

  const wire::peer_table& ranks_;
  interval liveness_;
  std::vector<os::interface> interfaces_ = os::list_interfaces();
  wire::acceptor acceptor_;

  std::list<outgoing> dials_;
  std::vector<wire::connection> ready_;
  std::set<std::tuple<wire::purpose, int, std::uint64_t, std::string>> interfaces_used_;  // after a connection's key
};

}  // namespace rondo::detail
