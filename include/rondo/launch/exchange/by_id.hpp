// Joining by an id: a line of text that holds a rendezvous server's addresses and a random key.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <rondo/launch/exchange/rendezvous_client.hpp>
#include <rondo/wire/listener_set.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

struct job_id {
  static constexpr std::string_view prefix = "rondo-";

  std::string key;
  wire::contact_info contact;

  [[nodiscard, gnu::cold]] std::string to_string() const {
    const std::string body = wire::pack(key) + contact.pack();
    return text(prefix, hex(checksum(body) + body));
  }

  // The message leaves the id out, because it is a secret.
  [[gnu::cold]] static job_id parse(std::string_view words) {
    words = trimmed(words);
    const std::string bytes = words.starts_with(prefix) ? from_hex(words.substr(prefix.size())) : "";
    const std::string body = bytes.substr(std::min<std::size_t>(4, bytes.size()));
    if (!bytes.starts_with(checksum(body)))
      fail(errc::invalid_argument, "the job id is not one that job::make_id gave; was it cut short?");
    wire::reader in{body};
    return {.key = in.bytes(), .contact = wire::contact_info::read(in)};
  }

  [[nodiscard]] bool one_host() const { return contact.addresses.size() == 1; }
  [[nodiscard]] wire::credentials pass() const { return {.job = "", .key = key}; }

  // `name` and `host` are as a rendezvous_client has them.
  [[nodiscard, gnu::cold]] std::vector<std::string> visit(const char* name, int rank, int size, std::vector<int> host,
                                                          const settings& config, const std::string& card) const {
    const auto routes = [&] { return wire::routes_to(contact, os::network_identity(), os::list_interfaces()); };
    return rendezvous_client{name, routes, pass(), rank, size, std::move(host)}.exchange(config, card);
  }

 private:
  static std::string checksum(std::string_view body) { return wire::sha256(body).substr(0, 4); }
};

// The servers behind the ids that this process made. A launcher's server stays, since its ranks may join again. When
// the maker is itself a rank, the server lasts for one round and is made anew for the next, so that no thread is left
// over.
class id_servers {
 public:
  [[gnu::cold]] static id_servers& get() {
    static auto* const self = new id_servers;
    return *self;
  }

  [[gnu::cold]] job_id make(const settings& config) {
    wire::listener_set own;
    own.open_to_other_hosts(config);
    job_id id{.key = os::random_bytes(32), .contact = own.contact};
    auto server =
        std::make_shared<rendezvous_server>(std::move(own.sockets), id.pass(), rendezvous_server::many_rounds);
    const std::scoped_lock guard{lock_};
    entries_.push_back({.key = id.key, .bound = own.bound, .born = {}, .unclaimed = server, .current = server});
    return id;
  }

  // Null if another process made the id.
  [[gnu::cold]] std::shared_ptr<rendezvous_server> claim(const job_id& id) {
    const std::scoped_lock guard{lock_};
    const auto mine = std::ranges::find(entries_, id.key, &entry::key);
    if (mine == entries_.end() || mine->born.inherited()) return nullptr;
    std::shared_ptr<rendezvous_server> server = mine->current.lock();
    if (!server || server->ended())
      server = std::make_shared<rendezvous_server>(wire::listener_set{id.contact, mine->bound}.sockets, id.pass(),
                                                   rendezvous_server::one_round);
    server->end_after_this_round();
    mine->current = server;
    mine->unclaimed = nullptr;
    return server;
  }

 private:
  struct entry {
    std::string key;
    std::vector<os::address> bound;
    os::fork_guard born;
    std::shared_ptr<rendezvous_server> unclaimed;
    std::weak_ptr<rendezvous_server> current;
  };

  std::mutex lock_;
  std::vector<entry> entries_;
};

[[gnu::cold]] inline peer_info_exchange by_id(const job_id& id, int rank, int size) {
  return [=](const settings& config, const std::string& card) {
    const std::shared_ptr<rendezvous_server> server = id_servers::get().claim(id);
    return id.visit("the rendezvous of the process that made the job's id", rank, size, {}, config, card);
  };
}

}  // namespace rondo::detail
