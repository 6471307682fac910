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

inline bool is_another_ranks_fault(const error& problem, int own_rank) {
  const errc code = problem.code();
  return !problem.ranks().empty() && problem.ranks().front() != own_rank &&
         (code == errc::peer_lost || code == errc::unreachable || code == errc::aborted || code == errc::bootstrap);
}

// Each try holds the members up, so their number is limited. One that has waited out a dial counts for several, since
// the network may never let this newcomer in.
[[gnu::cold]] inline std::unique_ptr<comm_impl> join_as_newcomer(job_description description,
                                                                 const ticket_source& source, const rank_setup& own,
                                                                 device_hooks device) {
  constexpr int max_tries = 10;
  constexpr int tries_for_a_timeout = 5;
  admission admitted;
  description.has_ticket_key = true;
  description.meeting_point = address_of_a_member(source.newest());
  description.exchange = [&](const settings& config, const std::string& peer_info) {
    admitted = admission_client{config, source, peer_info}.wait();
    return admitted.exchange;
  };
  for (int tries = 0;;) {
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
      tries += problem.code() == errc::bootstrap && clock::now() - started >= 5s ? tries_for_a_timeout : 1;
      if (tries >= max_tries || !is_another_ranks_fault(problem, job->world->rank)) throw;
    }
  }
}

}  // namespace rondo::detail
