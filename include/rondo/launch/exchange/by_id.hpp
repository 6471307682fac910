// The start-up exchange through a job id, which is like NCCL's unique id: one line of text that holds the addresses of
// a rendezvous server and a random key. The process that makes the id runs the server.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <rondo/launch/exchange/rendezvous_client.hpp>
#include <rondo/wire/connect/listener_set.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

struct job_id {
  static constexpr std::string_view prefix = "rondo-";

  std::string key;
  wire::contact_info contact;

  [[nodiscard]] std::string to_string() const {
    const std::string body = wire::pack(key) + contact.pack();
    return text(prefix, hex(checksum(body) + body));
  }

  // The error message does not quote the id, because it is a secret.
  static job_id parse(std::string_view input) {
    input = trimmed(input);
    const std::string bytes = input.starts_with(prefix) ? from_hex(input.substr(prefix.size())) : "";
    const std::string body = bytes.substr(std::min<std::size_t>(4, bytes.size()));
    if (!bytes.starts_with(checksum(body)))
      fail(errc::invalid_argument, "the job id is not one that job::make_id gave; was it cut short?");
    wire::reader in{body};
    return {.key = in.bytes(), .contact = wire::contact_info::read(in)};
  }

  // A server that is closed to other hosts has only its Unix socket.
  [[nodiscard]] bool one_host() const { return contact.addresses.size() == 1; }

  // The key is the id's own, whatever the level of security. So the server can leave that to the ranks' options.
  [[nodiscard]] rendezvous_credentials server_credentials() const {
    return {wire::hmac(key, "server").substr(0, 16), {.any_security = true, .shared_key = key}};
  }

  // Joins at the id's server, and returns every rank's peer info. For error messages, `name` describes the server, and
  // `server_ranks` holds the rank that runs it, if that is known.
  [[nodiscard]] exchange_result exchange(const char* name, int rank, int size, std::vector<int> server_ranks,
                                         const settings& config, const std::string& peer_info) const {
    const auto routes = [&] { return wire::routes_to(contact, os::network_identity(), os::list_interfaces()); };
    const rendezvous_client client{name, routes, server_credentials(), rank, size, std::move(server_ranks)};
    exchange_result met = client.exchange(config, peer_info);
    met.shared_key = key;
    return met;
  }

 private:
  static std::string checksum(std::string_view body) { return wire::sha256(body).substr(0, 4); }
};

// The rendezvous servers of the ids that this process has made. In a process that is no rank, such as a launcher, the
// server keeps running, since the ranks may join again. Once the process joins as a rank itself, the server lasts for
// one round and is restarted at the same addresses for the next join, so that no thread is left running in between.
class id_servers {
 public:
  static id_servers& get() {
    static auto* const self = new id_servers;
    return *self;
  }

  job_id make(const settings& config) {
    wire::listener_set listeners;
    listeners.open_tcp(config, {.other_hosts = true});
    job_id id{.key = os::random_bytes(32), .contact = listeners.contact};
    auto server = std::make_shared<rendezvous_server>(std::move(listeners.sockets), id.server_credentials(),
                                                      rendezvous_server::many_rounds);
    const std::scoped_lock guard{lock_};
    entries_.push_back({.key = id.key, .creator = {}, .owner = server, .current = server});
    return id;
  }

  // Returns the id's server, which now ends after this round and lives only as long as the caller holds it. Returns
  // null if another process made the id.
  [[gnu::cold]] std::shared_ptr<rendezvous_server> take_over(const job_id& id) {
    const std::scoped_lock guard{lock_};
    const auto found = std::ranges::find(entries_, id.key, &entry::key);
    if (found == entries_.end() || found->creator.inherited()) return nullptr;
    std::shared_ptr<rendezvous_server> server = found->current.lock();
    if (!server || server->ended())
      server = std::make_shared<rendezvous_server>(wire::listener_set{id.contact}.sockets, id.server_credentials(),
                                                   rendezvous_server::one_round);
    server->end_after_this_round();
    found->current = server;
    found->owner = nullptr;
    return server;
  }

 private:
  struct entry {
    std::string key;
    os::fork_guard creator;
    std::shared_ptr<rendezvous_server> owner;  // keeps the server alive until `take_over`
    std::weak_ptr<rendezvous_server> current;
  };

  std::mutex lock_;
  std::vector<entry> entries_;
};

// The exchange reserves the id's port, which the server does not hold between two joins.
inline peer_info_exchange by_id(const job_id& id, int rank, int size) {
  std::vector<os::address> addresses(id.contact.addresses.size());
  std::ranges::transform(id.contact.addresses, addresses.begin(), &wire::contact_address::at);
  std::shared_ptr<const void> reservation = wire::listener_registry::get().reserve(std::move(addresses));
  return [=, kept = std::move(reservation)](const settings& config, const std::string& peer_info) {
    const std::shared_ptr<rendezvous_server> server = id_servers::get().take_over(id);
    exchange_result met =
        id.exchange("the rendezvous of the process that made the job's id", rank, size, {}, config, peer_info);
    met.servers.push_back(server);
    return met;
  };
}

}  // namespace rondo::detail
