// The client of the rendezvous server: it connects, authenticates, sends this rank's peer info (its addresses and
// settings) and waits for that of all ranks.
#pragma once

#include <functional>
#include <rondo/launch/exchange/rendezvous_server.hpp>
#include <rondo/launch/startup_wait.hpp>
#include <rondo/wire/dialer.hpp>
#include <string>
#include <vector>

namespace rondo::detail {

struct rendezvous_client {
  std::string name;                                  // of the server, for error messages
  std::function<std::vector<os::address>()> routes;  // called for each attempt, since a name may resolve only later
  wire::credentials credentials;
  int rank, size;
  std::vector<int> server_ranks;  // the rank that runs the server, which errors blame; empty if unknown
  job_identity identity{};        // not needed if only this job has the key

  [[nodiscard, gnu::cold]] std::vector<std::string> exchange(const settings& config,
                                                             const std::string& peer_info) const {
    startup_wait wait{config};
    wire::message_socket connection{connect(wait), wire::message_socket::max_message_bytes};
    connection.send(wire::pack(rendezvous_request::join, size, rank, peer_info) + identity.pack());
    for (instant timeout_sent_at = instant::max();;) {
      connection.flush();
      while (const std::optional<std::string> reply = connection.receive()) {
        wire::reader in{*reply};
        switch (in.choice(rendezvous_reply::failure)) {
          case rendezvous_reply::peer_infos: return in.strings();
          case rendezvous_reply::missing: {
            const std::vector<int> missing = in.ranks();
            wait.warn(rank_list(missing), in.view());
            break;
          }
          case rendezvous_reply::failure: throw wire::read_error(in);
        }
      }
      // Only the server knows which ranks are missing, so both the warning and the timeout's error come as its replies.
      // It gets 2 s for the latter.
      if (connection.ended() || clock::now() - 2s > timeout_sent_at)
        throw_server_error(errc::peer_lost, name, " went away during start-up");
      if (wait.time_to_warn()) connection.send(wire::pack(rendezvous_request::list_missing));
      if (wait.expired() && timeout_sent_at == instant::max()) {
        connection.send(wire::pack(rendezvous_request::timed_out, config.timeout.count()));
        timeout_sent_at = clock::now();
      }
      os::poll_set set;
      connection.watch(set);
      wait.pause(std::move(set));
    }
  }

 private:
  [[noreturn]] void throw_server_error(errc code, const auto&... parts) const {
    throw error{code, text(parts...), server_ranks};
  }

  // Retries until the timeout, since the server may start long after its clients.
  [[gnu::cold]] os::descriptor connect(startup_wait& wait) const {
    using state = wire::dialer::state;
    for (std::string last_failure;; wait.pause()) {
      // Each attempt is bounded, or an address that never answers would keep one that has refused from being tried
      // again.
      const interval attempt_timeout = std::clamp<interval>(wait.waited(), 1s, 10s);
      const std::vector<os::address> addresses = routes();
      wire::dialer dialer{addresses, {.job = credentials.job, .key = credentials.key, .rank = rank}, {}};
      for (const instant attempt_start = clock::now();;) {
        const state status = dialer.advance();
        if (status == state::connected) return dialer.take().socket;
        if (status == state::wrong_version)
          blame(rank, errc::mismatch, "cannot join at ", name, " (", dialer.report(), ")");
        if (status == state::wrong_secret)
          blame(rank, errc::bootstrap, name, " has another secret than rank ", rank,
                "\nGive all ranks the same RONDO_SECRET, and each job its own rendezvous.");
        if (status == state::nobody_there || clock::now() - attempt_start > 500ms || last_failure.empty())
          last_failure = addresses.empty() ? "its name does not resolve, or it has no usable address" : dialer.report();
        if (wait.time_to_warn()) wait.warn(text(name, " (", last_failure, ")"));
        if (wait.expired())
          throw_server_error(
              errc::bootstrap, "rank ", rank, " could not reach ", name, " within ", to_string(wait.waited()), " (",
              last_failure,
              ")\nCheck the address, the firewall, and its own output: start-up may have failed before this rank "
              "came.");
        if (status == state::nobody_there || clock::now() - attempt_start > attempt_timeout) break;
        os::poll_set set;
        dialer.watch(set);
        wait.pause(std::move(set));
      }
    }
  }
};

}  // namespace rondo::detail
