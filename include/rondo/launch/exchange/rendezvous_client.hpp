// The client of the rendezvous server: it connects, authenticates, sends this rank's peer info (its addresses and
// settings) and waits for that of all ranks.
#pragma once

#include <functional>
#include <memory>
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

  [[nodiscard, gnu::cold]] exchange_result exchange(const settings& config, const std::string& peer_info) const {
    join_state join{config, peer_info};
    const std::string reply = await_last_reply(join);
    if (join.relay) join.relay->publish(reply);
    wire::reader in{reply};
    if (in.choice(rendezvous_reply::failure) == rendezvous_reply::failure) throw wire::read_error(in);
    return {.peer_infos = in.strings(), .servers = {join.relay}};
  }

 private:
  struct join_state {
    const settings& config;
    const std::string& peer_info;
    startup_wait wait{config};
    bool admitted = false;
    std::optional<relay_address> parent{};
    std::shared_ptr<table_relay> relay{};
  };

  // If the connection fails, or the parent does, it dials the server again.
  [[gnu::cold]] std::string await_last_reply(join_state& join) const {
    for (const settings& config = join.config;; join.wait.pause()) {
      wire::message_socket connection{connect(config, join.wait, join.admitted), wire::max_message_bytes};
      os::keep_alive(connection.socket.descriptor(), wire::keep_alive_period(config.liveness));
      os::fail_if_unanswered(connection.socket.descriptor(), wire::keep_alive_period(config.liveness));
      const bool is_local = os::peer_user(connection.socket.descriptor()).has_value();
      connection.send(wire::pack(rendezvous_request::join, size, rank, join.peer_info) + identity.pack());
      if (std::optional<std::string> reply = await_server(connection, join)) return *std::move(reply);
      if (const std::optional<relay_address> parent = std::exchange(join.parent, {})) {
        connection = {};
        if (std::optional<std::string> reply = await_parent(*parent, join)) return *std::move(reply);
        continue;
      }
      if ((join.admitted && (is_local || connection.socket.closed_by_peer())) || join.wait.overdue())
        throw_server_gone();
      connection.socket.abandon();
    }
  }

  [[nodiscard]] wire::credentials own_credentials(const settings& config) const {
    wire::credentials self = server.keys;
    self.rank = rank;
    self.security = config.security;
    return self;
  }

  [[noreturn]] void throw_server_error(errc code, const auto&... parts) const {
    throw error{code, text(parts...), server_ranks};
  }
  [[noreturn]] void throw_server_gone() const {
    throw_server_error(errc::peer_lost, name, " went away during start-up");
  }

  // The ranks at the top of the tree came first, so they time out first, and the error that names the missing ranks
  // comes down from there.
  [[gnu::cold]] std::optional<std::string> await_parent(const relay_address& address, join_state& join) const {
    relay_client parent{address, own_credentials(join.config), join.config.liveness};
    // A parent starts its relay only when it has read its own reply, so a refusal is not its last word.
    const interval dial_limit = join.wait.waited() + std::clamp<interval>(join.config.liveness, 1s, 30s);
    for (std::optional<stopwatch> since_timeout;; parent.pause(join.wait)) {
      if (std::optional<std::string> reply = parent.advance()) return reply;
      if (parent.has_hung_up() || (!parent.is_connected() && join.wait.waited() > dial_limit)) return std::nullopt;
      if (join.wait.expired() && !since_timeout) since_timeout.emplace();
      if (since_timeout && since_timeout->elapsed() > 2s)
        throw_server_error(errc::bootstrap, "not all ranks joined the job within ", to_string(join.wait.waited()),
                           "\nThe ranks that came first name the missing ones in their own output.");
    }
  }

  // Returns nothing if this connection will not bring the last reply.
  [[gnu::cold]] std::optional<std::string> await_server(wire::message_socket& connection, join_state& join) const {
    startup_wait& wait = join.wait;
    for (std::optional<stopwatch> since_timeout;;) {
      connection.flush();
      while (std::optional<std::string> reply = connection.receive()) {
        wire::reader in{*reply};
        const rendezvous_reply kind = in.choice(rendezvous_reply::failure);
        if (kind == rendezvous_reply::peer_infos || kind == rendezvous_reply::failure) return reply;
        if (kind == rendezvous_reply::next_round) return std::nullopt;
        if (kind == rendezvous_reply::missing) {
          const std::vector<int> missing = in.ranks();
          wait.warn(rank_list(missing), in.view());
          continue;
        }
        join.admitted = true;
        if (in.number(1) != 0 && !join.relay)
          join.relay = std::make_shared<table_relay>(relay_address::of(join.peer_info), own_credentials(join.config));
        if (kind == rendezvous_reply::admitted_to_tree) join.parent = relay_address::read(in);
        if (join.parent) return std::nullopt;
      }
      if (connection.ended()) return std::nullopt;
      // Only the server knows which ranks are missing, so both the warning and the timeout's error come as its replies.
      // It gets 2 s for the latter.
      if (since_timeout && since_timeout->elapsed() > 2s) throw_server_gone();
      if (wait.time_to_warn()) connection.send(wire::pack(rendezvous_request::list_missing));
      if (wait.expired() && !since_timeout) {
        connection.send(wire::pack(rendezvous_request::timed_out, join.config.timeout.count()));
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
    const wire::credentials self = own_credentials(config);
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
