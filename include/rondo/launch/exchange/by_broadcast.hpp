// Joining through a launcher that can carry one short text from rank 0 to all. That text is a job id, so the launcher
// answers one question for each rank, where swapping the cards themselves would take one for each pair.
#pragma once

#include <fcntl.h>

#include <functional>
#include <optional>
#include <rondo/launch/exchange/by_id.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

// Collective. Returns rank 0's `words`.
using broadcast_function = std::function<std::string(const settings&, const std::string& words)>;

// It serves any number of joins, and broadcasts only in the first. Between them, rank 0's sockets queue early guests.
class announced_rendezvous {
 public:
  announced_rendezvous(int rank, int size, bool one_host) : rank_{rank}, size_{size}, one_host_{one_host} {}

  [[gnu::cold]] std::vector<std::string> join(const broadcast_function& broadcast, const settings& config,
                                              const std::string& card) {
    if (fork_guard_.inherited()) fail(errc::bootstrap, "a forked child cannot join in its parent's place");
    if (id_.key.empty()) {
      job_id made;
      if (rank_ == 0) {
        wire::listener_set own;
        if (!one_host_) own.open_to_other_hosts(config);
        made = {.key = os::random_bytes(32), .contact = own.contact};
        listeners_ = std::move(own.sockets);
      }
      id_ = job_id::parse(broadcast(config, rank_ == 0 ? made.to_string() : ""));
    }
    std::vector<os::descriptor> lent;
    lent.reserve(listeners_.size());
    for (const os::descriptor& socket : listeners_)
      lent.push_back(
          os::descriptor::checked("copy a socket", [&] { return ::fcntl(socket.get(), F_DUPFD_CLOEXEC, 3); }));
    std::optional<rendezvous_server> server;
    if (rank_ == 0) server.emplace(std::move(lent), id_.pass(), rendezvous_server::one_round);
    return id_.visit("rank 0's rendezvous", rank_, size_, {0}, config, card);
  }

 private:
  int rank_, size_;
  bool one_host_;
  job_id id_;
  std::vector<os::descriptor> listeners_;
  os::fork_guard fork_guard_;
};

[[gnu::cold]] inline peer_info_exchange by_broadcast(int rank, int size, bool one_host, broadcast_function broadcast) {
  return [=, broadcast = std::move(broadcast)](const settings& config, const std::string& card) {
    return announced_rendezvous{rank, size, one_host}.join(broadcast, config, card);
  };
}

}  // namespace rondo::detail
