// Opens a communicator to newcomers: every rank starts an admission server, and all get the same ticket.
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/engine/comm/comm_impl.hpp>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

// The server listens for other hosts even if the job is on one, since that is where newcomers may come from.
[[gnu::cold]] inline void start_admission(comm_impl& comm, std::string key) {
  const job_context& job = *comm.job();
  wire::listener_set listeners;
  listeners.open_tcp(job.config, job.description.tcp_request(job.location.nic));
  admission_rules rules{.transport = job.factory.name,
                        .algorithms = job.config.algorithms(),
                        .needs_one_host = job.factory.name == "shm" || needs_shared_memory(job.config.forced.allreduce),
                        .takes_gpu_ranks = job.gpu.for_all_calls || comm.state()->gpus() != 0,
                        .liveness = job.control ? job.peers()->shortest_liveness() : job.config.liveness};
  comm.admission =
      std::make_shared<admission_server>(job.config, std::move(key), std::move(rules), std::move(listeners));
}

// Collective. Rank 0 draws the key. The transport may not be encrypted, so each rank's copy travels under a one-time
// pad that only it and rank 0 can derive.
[[gnu::cold]] inline std::string share_new_key(comm_impl& comm) {
  constexpr std::size_t key_bytes = 32;
  std::string key = os::random_bytes(key_bytes);
  if (comm.size() == 1) return key;
  const auto with_pad = [&](std::string bytes, int peer, const std::string& nonce) {
    const wire::credentials& self = comm.job()->peers()->self();
    const std::string pad =
        wire::hmac(self.secret_with(comm.state()->in_job(peer), comm.job()->hosts.one_host()), nonce);
    std::ranges::transform(bytes, pad, bytes.begin(), [](char a, char b) { return static_cast<char>(a ^ b); });
    return bytes;
  };
  std::vector<std::string> copies{os::random_bytes(wire::nonce_bytes)};  // the nonce takes rank 0's place
  for (int rank = 1; comm.rank() == 0 && rank < comm.size(); ++rank) copies.push_back(with_pad(key, rank, copies[0]));
  copies = wire::reader{comm.broadcast_string(wire::pack_list(copies), 0)}.strings();
  if (std::ssize(copies) != comm.size()) wire::reader::malformed();
  return comm.rank() == 0 ? key : with_pad(copies[static_cast<std::size_t>(comm.rank())], 0, copies[0]);
}

// A ticket must fit in a variable, so it names only some ranks. They are spread over as many hosts as possible.
inline bool is_named_in_ticket(const placement& hosts, int rank) {
  constexpr std::size_t max_named = 16;
  std::vector<int> seen_on_host(static_cast<std::size_t>(hosts.size()));
  std::vector<std::pair<int, int>> order;  // a local rank, and the rank
  std::size_t host_count = 0;
  for (int each = 0; each < hosts.size(); ++each) {
    int& seen = seen_on_host[static_cast<std::size_t>(hosts.leader(each))];
    host_count += seen == 0 ? 1 : 0;
    order.emplace_back(seen, each);
    ++seen;
  }
  std::ranges::sort(order);
  const std::size_t named = std::min(max_named, order.size());
  for (std::size_t i = 0; i < named; ++i)
    if (order[i * std::max(host_count, named) / named].second == rank) return true;
  return false;
}

// Collective, once every rank has its server.
[[gnu::cold]] inline std::string make_ticket(comm_impl& comm) {
  const admission_server& server = *comm.admission;
  ticket fresh{.key = server.key, .members = {}};
  const std::string own = is_named_in_ticket(comm.hosts(), comm.rank()) ? server.contact.pack() : "";
  for (const std::string& packed : comm.allgather_string(own))
    if (wire::reader in{packed}; !packed.empty()) fresh.members.push_back(wire::contact_info::read(in));
  return fresh.to_string();
}

// A failure may cut the first `open` short on some ranks only. So the key is drawn afresh unless all have the same.
[[gnu::cold]] inline std::string open_comm(comm_impl& comm, std::source_location where) {
  comm.drain_async();
  std::string line;
  comm.perform({.kind = collective::open}, where, 0, [&] {
    const std::vector<std::string> key_names =
        comm.allgather_string(comm.admission ? wire::hmac(comm.admission->key, "name") : "");
    const bool is_open = comm.admission && std::ranges::count(key_names, key_names[0]) == comm.size();
    if (!is_open) start_admission(comm, share_new_key(comm));
    line = make_ticket(comm);
    ticket_file::write(comm.job()->config, line);
  });
  return line;
}

}  // namespace rondo::detail
