// The start-up exchange for a launcher that can broadcast a short string, as PMI, PMIx and MPI can. Rank 0 opens a
// rendezvous server and broadcasts its job id (the addresses and a random key). The launcher then answers one request
// for each rank, where exchanging the ranks' addresses through it would take one for each pair.
#pragma once

#include <functional>
#include <memory>
#include <rondo/launch/exchange/by_id.hpp>
#include <rondo/wire/connect/listener_set.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

// A collective call that returns rank 0's `message` on every rank.
using broadcast_function = std::function<std::string(const settings&, const std::string& message)>;

// Serves any number of joins, and broadcasts only in the first. Rank 0 keeps its listening sockets open between joins,
// so a rank that comes early waits for it there.
class broadcast_rendezvous {
 public:
  broadcast_rendezvous(int rank, int size, bool one_host) : rank_{rank}, size_{size}, one_host_{one_host} {}

  [[gnu::cold]] exchange_result join(const broadcast_function& broadcast, const settings& config,
                                     const std::string& peer_info) {
    if (fork_guard_.inherited()) fail(errc::bootstrap, "a forked child cannot join in its parent's place");
    if (id_.key.empty()) {
      job_id new_id;
      if (rank_ == 0) {
        wire::listener_set listeners;
        listeners.open_tcp(config, {.other_hosts = !one_host_});
        new_id = {.key = os::random_bytes(32), .contact = listeners.contact};
        listeners_ = std::move(listeners.sockets);
      }
      id_ = job_id::parse(broadcast(config, rank_ == 0 ? new_id.to_string() : ""));
    }
    std::shared_ptr<rendezvous_server> server;
    if (rank_ == 0)
      server = std::make_shared<rendezvous_server>(listeners_, id_.server_credentials(), rendezvous_server::one_round);
    exchange_result met = id_.exchange("rank 0's rendezvous", rank_, size_, {0}, config, peer_info);
    met.servers.push_back(server);
    return met;
  }

 private:
  int rank_, size_;
  bool one_host_;
  job_id id_;
  wire::listeners listeners_;
  os::fork_guard fork_guard_;
};

inline peer_info_exchange by_broadcast(int rank, int size, bool one_host, broadcast_function broadcast) {
  return [=, broadcast = std::move(broadcast)](const settings& config, const std::string& peer_info) {
    return broadcast_rendezvous{rank, size, one_host}.join(broadcast, config, peer_info);
  };
}

}  // namespace rondo::detail
