// What all of a job's communicators share on this rank: the settings, the control thread and the transport.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <rondo/engine/job/bootstrap.hpp>
#include <rondo/engine/job/open_communicators.hpp>
#include <rondo/topology/hosts.hpp>
#include <rondo/transport/automatic.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

// What a rank brings to a job. A member brings the same again when its job grows.
struct rank_setup {
  settings config;
  transport_factory transport;
  gpu_of_rank gpu;
};

struct job_context {
  // Blocks until every rank's address is known. A job of one rank needs no thread or socket.
  [[gnu::cold]] job_context(job_description which, const rank_setup& own)
      : description{std::move(which)},
        config{own.config},
        factory{reconcile_transport(own.transport, config)},
        gpu{own.gpu} {
    location = locate_this_rank(config);
    if (description.size != 1) {
      joined_job joined = bootstrap(description, config, {factory.name, location, gpu}, messages.wakeup);
      control = std::move(joined.control);
      rendezvous = std::move(joined.rendezvous);
      description.rank = control->ranks().rank();
      description.size = control->ranks().size();
      oversubscribed = control->ranks().contention_with(description.rank).oversubscribed();
    }
    std::vector<int> all(static_cast<std::size_t>(description.size));
    std::iota(all.begin(), all.end(), 0);
    world = std::make_shared<comm_state>(peers(), comm_state::whole_job, std::move(all), description.rank);
    if (!config.trace.value.empty()) trace = open_timeline(config, peers(), *world);
  }

  // Collective. It starts the control thread, finds the hosts and builds the transport. `world` must be among the open
  // communicators by now, so that a failure here reaches the other ranks.
  void connect() {
    if (!control) return;
    control->start([this] { messages.drain(); });
    const std::vector<std::shared_ptr<void>> servers = std::move(rendezvous);
    hosts = find_hosts(*control, *world);
    control->await(*world, [&] { return control->mesh_is_ready(); });
    const std::scoped_lock guard{messages.lock};
    messages.remote = factory.make(context.emplace(config, *control, *world, hosts));
    transport_name = messages.remote->name();
    link_costs = messages.remote->costs();
    shares_memory = messages.remote->shares_memory();
    supports_probes = messages.remote->supports_probes();
    transport_remarks = context->remarks;
  }

  // Null in a job of one rank.
  [[nodiscard]] const wire::peer_table* peers() const { return control ? &control->ranks() : nullptr; }

  job_description description;
  const settings config;
  const transport_factory factory;
  const gpu_of_rank gpu;
  locality location;
  bool oversubscribed = false;  // this host has more ranks than cores
  std::shared_ptr<comm_state> world;
  std::unique_ptr<timeline> trace;        // null unless RONDO_TRACE is set
  std::atomic<std::uint32_t> splits = 0;  // counts this rank's splits, which makes the ids of new communicators unique

  std::vector<std::shared_ptr<void>> rendezvous;  // the servers that this rank runs, until `connect`

  // `connect` sets these.
  placement hosts;
  std::optional<transport_context> context;
  std::string transport_name, transport_remarks;
  transport::link_costs link_costs;
  bool shares_memory = false;  // the transport lets a host's ranks run collectives in shared memory
  bool supports_probes = true;

  shared_transport messages;
  open_communicators communicators{config, world, trace, messages, control};
  std::unique_ptr<control_thread> control;  // null in a job of one; declared last, since its thread uses the rest
};

}  // namespace rondo::detail
