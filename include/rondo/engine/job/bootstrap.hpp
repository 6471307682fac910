// The first steps of joining a job: a rank opens its listeners, and exchanges addresses and settings with all others.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <rondo/control/control_thread.hpp>
#include <rondo/launch/job_description.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/trace/timeline.hpp>
#include <rondo/transport/network_registry.hpp>
#include <rondo/wire/connect/listener_set.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

// Finds bad settings before any other rank has begun to wait for this one.
inline void check_before_joining(const settings& config) {
  wire::listener_set::check(config);
  if (const int problem = config.trace.value.empty() ? 0 : os::make_directories(config.trace.value))
    config.trace.refuse(text("cannot write to that directory: ", os::errno_text(problem)));
  ticket_file::check(config.ticket_file);
  if (config.user_options.stop.stop_requested()) fail(errc::aborted, "start-up was stopped");
}

// Everything is unknown unless the program includes <rondo/hwloc.hpp>.
inline locality locate_this_rank(const settings& config) {
  const auto locate = locator.load();
  if (locate == nullptr) return {};
  std::vector<std::string> names;
  for (const os::interface& each : wire::outward_interfaces(config))
    if (!each.ip.link_local()) names.push_back(each.name);
  return locate(names);
}

struct gpu_of_rank {
  bool for_all_calls;  // it joins as a GPU rank
  std::string bus;     // the PCI address, or empty if it names no GPU
};

// What a rank tells the others beyond its settings and its address.
struct rank_properties {
  const std::string& transport;
  const locality& location;
  const gpu_of_rank& gpu;
};

// A job that meets through a store makes its keys from the ranks' public keys, unless it has a secret. Unix sockets
// need none, so a job that is known to use only those does not load OpenSSL.
inline bool needs_public_key(const job_description& job, const settings& config, std::string_view transport) {
  const bool only_unix_sockets = job.one_host && is_one_of(transport, "automatic shm");
  return job.meets_in_public && config.secret.empty() && config.security != security_level::open && !only_unix_sockets;
}

struct joined_job {
  std::unique_ptr<control_thread> control;        // not yet started
  std::vector<std::shared_ptr<void>> rendezvous;  // must live until all ranks have connected
};

// Collective. The control thread gets every rank's address.
[[gnu::cold]] inline joined_job bootstrap(const job_description& job, const settings& config,
                                          const rank_properties& own, os::notifier& wakeup) {
  wire::listener_set listeners;
  wire::tcp_request wanted = job.tcp_request(own.location.nic);
  wanted.loopback = true;
  wanted.other_hosts = !job.one_host;
  listeners.open_tcp(config, wanted);
  const wire::key_pair keys;
  const wire::peer_info mine{
      .rank = std::max(job.rank, 0),
      .host = os::host_name(),
      .pid = static_cast<std::uint64_t>(::getpid()),
      .nonce = os::random_bytes(wire::nonce_bytes),
      .public_key = needs_public_key(job, config, own.transport) ? keys.public_key() : "",
      .contact = listeners.contact,
      .transport = own.transport,
      .algorithms = config.algorithms(),
      .security = config.security,
      .networks = job.one_host || registered_selector == nullptr ? "" : registered_selector.load()->list_candidates(),
      .liveness = config.liveness,
      .join_time = wall_time(),
      .affinity = os::affinity_mask(),
      .descriptor_limit = os::descriptor_limit(),
      .shares_memory = static_cast<bool>(os::try_create_memory()),
      .has_gpu = own.gpu.for_all_calls,
      .gpu_bus = own.gpu.bus,
      .location = own.location};
  wire::acceptor acceptor{std::move(listeners.sockets), mine.acceptor_id()};
  exchange_result met = job.exchange(config, mine.pack(job.size));
  const std::string key = job.has_ticket_key ? met.shared_key : met.shared_key + config.secret;
  wire::peer_table peers{met.peer_infos, met.rank.value_or(job.rank), key, keys};
  for (int rank = 0; rank < peers.size() && config.security == security_level::encrypted; ++rank)
    if (!peers.same_network(rank)) wire::openssl::get();
  return {std::make_unique<control_thread>(config, std::move(peers), std::move(acceptor), wakeup),
          std::move(met.servers)};
}

// All ranks write one timeline, whose time starts when the first of them joined. `peers` is null in a job of one.
inline std::unique_ptr<timeline> open_timeline(const settings& config, const wire::peer_table* peers,
                                               const comm_state& world) {
  interval origin = peers != nullptr ? (*peers)[0].join_time : wall_time();
  for (int rank = 1; rank < world.size; ++rank) origin = std::min(origin, (*peers)[rank].join_time);
  const std::string name = hex(peers != nullptr ? peers->job_name().substr(0, 6) : os::random_bytes(6));
  return std::make_unique<timeline>(text(config.trace.value, "/rondo-", name), origin, world.rank, world.size,
                                    world.name(world.rank));
}

}  // namespace rondo::detail
