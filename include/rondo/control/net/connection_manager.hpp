// Dials and accepts all of a rank's connections, for control, data and shared memory, and holds each until its user
// takes it.
#pragma once

#include <algorithm>
#include <list>
#include <optional>
#include <rondo/wire/acceptor.hpp>
#include <rondo/wire/dialer.hpp>
#include <rondo/wire/peer_table.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class connection_manager {
 public:
  struct failure {
    wire::connection_key key;
    error cause;
    wire::refusals refused;
  };

  connection_manager(const wire::peer_table& ranks, std::vector<os::descriptor> listeners, interval liveness)
      : connect_timeout{std::max<interval>(liveness, 5s)},
        ranks_{ranks},
        acceptor_{std::move(listeners), ranks.self()} {}

  void dial(wire::connection_key key) {
    std::vector<os::address> routes =
        wire::routes_to(ranks_[key.peer].contact, ranks_[ranks_.rank()].contact.network, interfaces_);
    // A control link may take any route. TCP data never takes a Unix socket, and all else takes nothing but.
    if (key.purpose != wire::purpose::control)
      std::erase_if(routes, [&](const os::address& a) {
        return (a.family == os::address::local) == (key.purpose == wire::purpose::tcp);
      });
    dials_.push_back({.dialer = {routes, ranks_.self(), key}, .deadline = clock::now() + connect_timeout});
  }

  // Returns how many connections have opened. Dials that have failed are added to `failures`.
  [[gnu::cold]] std::size_t advance(std::list<failure>& failures) {
    const std::size_t before = ready_.size();
    acceptor_.advance(ready_);
    std::erase_if(ready_, [&](const wire::connection& c) {
      return c.key.peer >= ranks_.size() || c.key.peer == ranks_.rank() || c.key.purpose == wire::purpose::rendezvous;
    });
    for (auto c = dials_.begin(); c != dials_.end();) {
      const wire::dialer::state now = c->dialer.advance();
      if (now == wire::dialer::state::trying && clock::now() < c->deadline) {
        ++c;
        continue;
      }
      if (now == wire::dialer::state::connected) {
        ready_.push_back(c->dialer.take());
      } else {
        failures.push_back({c->dialer.key(), explain(c->dialer, now), c->dialer.refused()});
      }
      c = dials_.erase(c);
    }
    return ready_.size() - before;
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

  void watch(os::poll_set& set) const {
    acceptor_.watch(set);
    for (const outgoing& c : dials_) c.dialer.watch(set);
  }

  void close() {
    acceptor_.close();
    dials_.clear();
    ready_.clear();
  }

  const interval connect_timeout;  // for a peer that does not answer

 private:
  struct outgoing {
    wire::dialer dialer;
    instant deadline;
  };

  [[nodiscard, gnu::cold]] error explain(const wire::dialer& dialer, wire::dialer::state how) const {
    const int peer = dialer.key().peer;
    const std::string what =
        text(ranks_.name(ranks_.rank()), " cannot connect to ", ranks_.name(peer), ": ", dialer.report());
    if (how == wire::dialer::state::wrong_secret)
      return {errc::bootstrap, text(what, "\nGive all ranks the same RONDO_SECRET."), {peer}};
    if (ranks_.same_network(peer) && how != wire::dialer::state::trying)
      return {errc::peer_lost,
              text(what,
                   dialer.key().purpose == wire::purpose::control ? "\nIt died or gave up during start-up"
                                                                  : "\nIt has left or died",
                   "; see its own output."),
              {peer}};
    return {
        dialer.key().purpose == wire::purpose::control ? errc::bootstrap : errc::transport,
        text(what, "\nIf it is alive, check the firewall; RONDO_PORTS, RONDO_INTERFACE and RONDO_ADVERTISE may help."),
        {peer}};
  }

  const wire::peer_table& ranks_;
  std::vector<os::interface> interfaces_ = os::list_interfaces();
  wire::acceptor acceptor_;

  std::list<outgoing> dials_;
  std::vector<wire::connection> ready_;
};

}  // namespace rondo::detail
