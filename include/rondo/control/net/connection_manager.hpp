// Opens and accepts all of a rank's connections, and holds each until its user takes it.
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
    wire::connection_key about;
    error cause;
    wire::refusals refused;
  };

  [[gnu::cold]] connection_manager(const wire::peer_table& ranks, std::vector<os::descriptor> listeners,
                                   interval liveness)
      : patience{std::max<interval>(liveness, 5s)}, ranks_{ranks}, door_{std::move(listeners), ranks.self()} {}

  [[gnu::cold]] void dial(wire::connection_key about) {
    std::vector<os::address> routes =
        wire::routes_to(ranks_[about.peer].contact, ranks_[ranks_.rank()].contact.network, interfaces_);
    if (about.purpose != wire::purpose::control)
      std::erase_if(routes, [&](const os::address& a) {
        return (a.family == os::address::local) == (about.purpose == wire::purpose::tcp);
      });
    calls_.push_back({.line = {routes, ranks_.self(), about}, .deadline = clock::now() + patience});
  }

  // Returns how many connections are new. Calls that fail are added to `failures`.
  [[gnu::cold]] std::size_t advance(std::list<failure>& failures) {
    const std::size_t before = ready_.size();
    door_.advance(ready_);
    std::erase_if(ready_, [&](const wire::connection& c) {
      return c.key.peer >= ranks_.size() || c.key.peer == ranks_.rank() || c.key.purpose == wire::purpose::rendezvous;
    });
    for (auto c = calls_.begin(); c != calls_.end();) {
      const wire::dialer::state now = c->line.advance();
      if (now == wire::dialer::state::trying && clock::now() < c->deadline) {
        ++c;
        continue;
      }
      if (now == wire::dialer::state::connected) {
        ready_.push_back(c->line.take());
      } else {
        failures.push_back({c->line.key(), explain(c->line, now), c->line.refused()});
      }
      c = calls_.erase(c);
    }
    return ready_.size() - before;
  }

  // Empty if there is none.
  [[gnu::cold]] wire::connection take(wire::purpose why, std::optional<std::uint64_t> ticket = {}) {
    const auto found = std::ranges::find_if(ready_, [&](const wire::connection& c) {
      return c.key.purpose == why && c.key.id == ticket.value_or(c.key.id);
    });
    if (found == ready_.end()) return {};
    wire::connection taken = std::move(*found);
    ready_.erase(found);
    return taken;
  }

  [[gnu::cold]] void watch(os::poll_set& set) const {
    door_.watch(set);
    for (const outgoing& c : calls_) c.line.watch(set);
  }

  [[gnu::cold]] void close() {
    door_.close();
    calls_.clear();
    ready_.clear();
  }

  const interval patience;  // with a peer that does not answer

 private:
  struct outgoing {
    wire::dialer line;
    instant deadline;
  };

  [[nodiscard, gnu::cold]] error explain(const wire::dialer& line, wire::dialer::state how) const {
    const int peer = line.key().peer;
    const std::string what =
        text(ranks_.name(ranks_.rank()), " cannot connect to ", ranks_.name(peer), ": ", line.report());
    if (how == wire::dialer::state::wrong_secret)
      return {errc::bootstrap, text(what, "\nGive all ranks the same RONDO_SECRET."), {peer}};
    if (ranks_.same_network(peer) && how != wire::dialer::state::trying)
      return {errc::peer_lost,
              text(what,
                   line.key().purpose == wire::purpose::control ? "\nIt died or gave up during start-up"
                                                                : "\nIt has left or died",
                   "; see its own output."),
              {peer}};
    return {
        line.key().purpose == wire::purpose::control ? errc::bootstrap : errc::transport,
        text(what, "\nIf it is alive, check the firewall; RONDO_PORTS, RONDO_INTERFACE and RONDO_ADVERTISE may help."),
        {peer}};
  }

  const wire::peer_table& ranks_;
  std::vector<os::interface> interfaces_ = os::list_interfaces();
  wire::acceptor door_;

  std::list<outgoing> calls_;
  std::vector<wire::connection> ready_;
};

}  // namespace rondo::detail
