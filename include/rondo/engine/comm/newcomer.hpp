// A newcomer's side of grow.hpp. It counts as admitted only once the last barrier has ended on it. After any earlier
// failure it cannot tell whether the members have kept the larger job, so it leaves that and queues again.
#pragma once

#include <memory>
#include <optional>
#include <rondo/engine/comm/islands.hpp>
#include <rondo/engine/comm/open.hpp>
#include <rondo/launch/admission/admission_client.hpp>
#include <string>
#include <utility>

namespace rondo::detail {

// Among networks of unknown speed, a newcomer prefers the one that leads to a member.
inline std::optional<host_port> address_of_a_member(const ticket& named) {
  for (const wire::contact_info& member : named.members)
    for (const wire::contact_address& each : member.addresses)
      if (!wire::stays_on_host(each.at) && !each.at.link_local()) return host_port{each.at.at(0).to_string(), 0};
  return std::nullopt;
}

// Each try holds the members up, so a newcomer tries again only if the fault was another rank's. A dial that has taken
// long to fail shows a network that will not let it in.
inline bool is_worth_another_try(const error& problem, int own_rank, interval took) {
  if (problem.ranks().empty() || problem.ranks().front() == own_rank) return false;
  const errc code = problem.code();
  if (code == errc::bootstrap) return took < 5s;
  return code == errc::peer_lost || code == errc::unreachable || code == errc::aborted;
}

[[gnu::cold]] inline std::unique_ptr<comm_impl> join_as_newcomer(job_description description,
                                                                 const ticket_source& source, const rank_setup& own,
                                                                 device_hooks device) {
  constexpr int max_tries = 10;
  admission admitted;
  description.has_ticket_key = true;
  description.meeting_point = address_of_a_member(source.newest());
  description.exchange = [&](const settings& config, const std::string& peer_info) {
    admitted = admission_client{config, source, peer_info}.wait();
    return admitted.exchange;
  };
  for (int tries = 1;; ++tries) {
    const auto job = std::make_shared<job_context>(description, own);
    job->description.exchange = {};
    job->world->health.tentative = true;
    const instant started = clock::now();
    try {
      std::unique_ptr<comm_impl> comm = join_job(job, device);
      comm->parent = parent_info::after_growing(admitted.members, comm->size());
      comm->guarded([&] {
        start_admission(*comm, admitted.exchange.shared_key);
        const std::string line = make_ticket(*comm);
        job->world->health.tentative = false;
        comm->dispatch_internal<collective::barrier>({});
        ticket_file::write(job->config, line);
      });
      return comm;
    } catch (const error& problem) {
      if (tries == max_tries || !is_worth_another_try(problem, job->world->rank, clock::now() - started)) throw;
    }
  }
}

}  // namespace rondo::detail
