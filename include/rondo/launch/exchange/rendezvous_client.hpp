// The client of the rendezvous server: it connects, authenticates, sends this rank's peer info (its addresses and
// settings) and waits for that of all ranks.
#pragma once

#include <functional>
#include <optional>
#include <rondo/launch/exchange/rendezvous_server.hpp>
#include <rondo/launch/startup_wait.hpp>
#include <rondo/wire/connect/dialer.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

struct rendezvous_client {
  std::string name;                                  // of the server, for error messages
  std::function<std::vector<os::address>()> routes;  // called for each attempt, since a name may resolve only later
  rendezvous_credentials server;
  int rank, size;
  std::vector<int> server_ranks;  // the rank that runs the server, which errors blame; empty if unknown
  job_identity identity{};        // not needed if only this job has the key

  // If the connection fails, it dials again.
  [[nodiscard, gnu::cold]] std::vector<std::string> exchange(const settings& config,
                                                             const std::string& peer_info) const {
    startup_wait wait{config};
    for (bool admitted = false;; wait.pause()) {
      wire::message_socket connection{connect(config, wait, admitted), wire::max_message_bytes};
      os::keep_alive(connection.socket.descriptor(), wire::keep_alive_period(config.liveness));
      os::fail_if_unanswered(connection.socket.descriptor(), wire::keep_alive_period(config.liveness));
      const bool is_local = os::peer_user(connection.socket.descriptor()).has_value();
      connection.send(wire::pack(rendezvous_request::join, size, rank, peer_info) + identity.pack());
      if (auto peer_infos = await_peer_infos(connection, config, wait, admitted)) return *std::move(peer_infos);
      if ((admitted && (is_local || connection.socket.closed_by_peer())) || wait.overdue()) throw_server_gone();
      connection.socket.abandon();
    }
  }

 private:
  [[noreturn]] void throw_server_error(errc code, const auto&... parts) const {
    throw error{code, text(parts...), server_ranks};
  }
  [[noreturn]] void throw_server_gone() const {
    throw_server_error(errc::peer_lost, name, " went away during start-up");
  }

  // Returns nothing if this connection will not bring them.
  [[gnu::cold]] std::optional<std::vector<std::string>> await_peer_infos(wire::message_socket& connection,
                                                                         const settings& config, startup_wait& wait,
                                                                         bool& admitted) const {
    for (std::optional<stopwatch> since_timeout;;) {
      connection.flush();
      while (const std::optional<std::string> reply = connection.receive()) {
        wire::reader in{*reply};
        switch (in.choice(rendezvous_reply::failure)) {
          case rendezvous_reply::admitted: admitted = true; break;
          case rendezvous_reply::next_round: return std::nullopt;
          case rendezvous_reply::peer_infos: return in.strings();
          case rendezvous_reply::missing: {
            const std::vector<int> missing = in.ranks();
            wait.warn(rank_list(missing), in.view());
            break;
          }
          case rendezvous_reply::failure: throw wire::read_error(in);
        }
      }
      if (connection.ended()) return std::nullopt;
      // Only the server knows which ranks are missing, so both the warning and the timeout's error come as its replies.
      // It gets 2 s for the latter.
      if (since_timeout && since_timeout->elapsed() > 2s) throw_server_gone();
      if (wait.time_to_warn()) connection.send(wire::pack(rendezvous_request::list_missing));
      if (wait.expired() && !since_timeout) {
        connection.send(wire::pack(rendezvous_request::timed_out, config.timeout.count()));
        since_timeout.emplace();
      }
      os::poll_set set;
      connection.watch(set);
      wait.pause(std::move(set));
    }
  }

  // Retries until the timeout, since the server may start long after its clients. One that has `admitted` this rank
  // before, and now refuses, has gone.
  [[gnu::cold]] wire::secure_socket connect(const settings& config, startup_wait& wait, bool admitted) const {
    wire::credentials self = server.keys;
    self.rank = rank;
    self.security = config.security;
    std::vector<os::address> addresses;
    std::optional<wire::dialer> dialer;
    bool is_first_rejection = true;
    std::string last_failure;
    for (stopwatch since_lookup;;) {
      if (!dialer || (dialer->exhausted() && since_lookup.elapsed() > wait.waited() / 8) ||
          since_lookup.elapsed() > 10s) {
        addresses = routes();
        dialer.emplace(wire::dial_request{addresses, server.id, {}, wire::first_retry_period(config.liveness)}, self);
        since_lookup = stopwatch{};
      }
      if (wire::connection made = dialer->advance()) return std::move(made.socket);
      // A server of this host may have opened between the tries at its Unix name and at its port.
      if (dialer->rejected() && std::exchange(is_first_rejection, false)) {
        dialer.reset();
        continue;
      }
      if (const std::optional<wire::rejection>& rejected = dialer->rejected())
        blame(rank, rejected->code, "rank ", rank, " cannot join at ", name, " (", dialer->report(), ")\n",
              rejected->advice);
      if (admitted && dialer->exhausted() && dialer->refused() != wire::refusals::none) throw_server_gone();
      if (dialer->exhausted() || since_lookup.elapsed() > 500ms || last_failure.empty())
        last_failure = addresses.empty() ? "its name does not resolve, or it has no usable address" : dialer->report();
      keep_waiting(wait, *dialer, last_failure);
    }
  }

  void keep_waiting(startup_wait& wait, const wire::dialer& dialer, const std::string& failure) const {
    if (wait.time_to_warn()) wait.warn(text(name, " (", failure, ")"));
    if (wait.expired())
      throw_server_error(errc::bootstrap, "rank ", rank, " could not reach ", name, " within ",
                         to_string(wait.waited()), " (", failure,
                         ")\nCheck the address, the firewall, and its own output: start-up may have failed before this "
                         "rank came.");
    os::poll_set set;
    instant wake_at = instant::max();
    dialer.watch(set, wake_at);
    wait.pause(std::move(set), wake_at);
  }
};

}  // namespace rondo::detail
