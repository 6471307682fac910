// A rank's side of the rendezvous.
#pragma once

#include <functional>
#include <rondo/launch/exchange/rendezvous_server.hpp>
#include <rondo/launch/startup_wait.hpp>
#include <rondo/wire/dialer.hpp>
#include <string>
#include <vector>

namespace rondo::detail {

struct rendezvous_client {
  std::string name;                                  // for messages
  std::function<std::vector<os::address>()> routes;  // asked again and again, since a name may resolve only later
  wire::credentials pass;
  int rank, size;
  std::vector<int> host;    // the rank that runs the server, if that is known
  job_identity identity{};  // needless if only this job has the key

  [[nodiscard, gnu::cold]] std::vector<std::string> exchange(const settings& config, const std::string& card) const {
    startup_wait wait{config};
    wire::message_socket line{connect(wait), wire::message_socket::max_message_bytes};
    line.send(wire::pack(guest_says::join, size, rank, card) + identity.pack());
    for (instant gave_up = instant::max();;) {
      line.flush();
      while (const std::optional<std::string> answer = line.receive()) {
        wire::reader in{*answer};
        switch (in.choice(server_says::failure)) {
          case server_says::cards: return in.strings();
          case server_says::missing: {
            const std::vector<int> missing = in.ranks();
            wait.warn(rank_list(missing), in.view());
            break;
          }
          case server_says::failure: throw wire::read_error(in);
        }
      }
      if (line.ended() || clock::now() - 2s > gave_up) lost_host(errc::peer_lost, name, " went away during start-up");
      if (wait.time_to_warn()) line.send(wire::pack(guest_says::who_is_missing));
      if (wait.expired() && gave_up == instant::max()) {
        line.send(wire::pack(guest_says::fail_locally, config.timeout.count()));
        gave_up = clock::now();
      }
      os::poll_set set;
      line.watch(set);
      wait.pause(std::move(set));
    }
  }

 private:
  [[noreturn]] void lost_host(errc code, const auto&... pieces) const { throw error{code, text(pieces...), host}; }

  // The server may start long after its guests.
  [[gnu::cold]] os::descriptor connect(startup_wait& wait) const {
    using state = wire::dialer::state;
    for (std::string last;; wait.pause()) {
      // An address that stays silent must not keep one that has just refused from being tried again.
      const interval patience = std::clamp<interval>(wait.waited(), 1s, 10s);
      const std::vector<os::address> addresses = routes();
      wire::dialer call{addresses, {.job = pass.job, .key = pass.key, .rank = rank}, {}};
      for (const instant dialed = clock::now();;) {
        const state now = call.advance();
        if (now == state::connected) return call.take().socket;
        if (now == state::wrong_version) blame(rank, errc::mismatch, "cannot join at ", name, " (", call.report(), ")");
        if (now == state::wrong_secret)
          blame(rank, errc::bootstrap, name, " has another secret than rank ", rank,
                "\nGive all ranks the same RONDO_SECRET, and each job its own rendezvous.");
        if (now == state::nobody_there || clock::now() - dialed > 500ms || last.empty())
          last = addresses.empty() ? "its name does not resolve, or it has no usable address" : call.report();
        if (wait.time_to_warn()) wait.warn(text(name, " (", last, ")"));
        if (wait.expired())
          lost_host(errc::bootstrap, "rank ", rank, " could not reach ", name, " within ", to_string(wait.waited()),
                    " (", last,
                    ")\nCheck the address, the firewall, and its own output: start-up may have failed before this rank "
                    "came.");
        if (now == state::nobody_there || clock::now() - dialed > patience) break;
        os::poll_set set;
        call.watch(set);
        wait.pause(std::move(set));
      }
    }
  }
};

}  // namespace rondo::detail
