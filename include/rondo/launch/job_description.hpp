// All that the engine needs to know of a job, whichever launcher or function described it: this rank's place, and how
// to exchange addresses with the other ranks. Joining does not change it, so a job can be joined again.
#pragma once

#include <memory>
#include <optional>
#include <rondo/api/entry_points.hpp>
#include <rondo/core/placement.hpp>
#include <rondo/launch/admission/ticket.hpp>
#include <rondo/launch/exchange/by_address.hpp>
#include <rondo/launch/exchange/by_id.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

struct job_description {
  int rank = 0, size = 1;
  std::string launcher = "none";  // for describe()
  bool one_host = true;           // certain to be on one host, so no socket needs to accept connections from others
  peer_info_exchange exchange{};
  bool meets_in_public = false;  // the exchange may go through a store, which others can read

  // The rendezvous or the store. Ranks prefer the network that leads there, and none listens on its port.
  std::optional<host_port> meeting_point{};

  bool has_ticket_key = false;  // the exchange's key is a ticket's, which is all that a newcomer needs

  // Set for a newcomer, whose rank and size are not known until it is admitted.
  std::optional<ticket_source> ticket{};

  // For listening to other hosts. The result refers to this object.
  [[nodiscard]] wire::tcp_request tcp_request(const std::string& nearest_interface) const {
    const auto resolve = [this] { return meeting_point ? meeting_point->resolve() : std::vector<os::address>{}; };
    return {.other_hosts = true,
            .hints = {nearest_interface, resolve},
            .spared_port = meeting_point ? meeting_point->port : 0};
  }
};

inline job_handle make_job_handle(job_description job) {
  const auto shared = std::make_shared<const job_description>(std::move(job));
  return {shared->rank, shared->size, shared};
}

inline void check_rank_and_size(int rank, int size) {
  if (size < 1 || size > max_ranks) fail(errc::invalid_argument, "a job has 1 to ", max_ranks, " ranks, not ", size);
  if (rank < 0 || rank >= size)
    fail(errc::invalid_argument, "a job of ", size, " has ranks 0 to ", size - 1, ", not ", rank);
}

inline job_description job_at(const host_port& at, int rank, int size, std::string_view how) {
  return {.rank = rank,
          .size = size,
          .launcher = text(how, " at ", at.to_string()),
          .one_host = at.loopback().has_value(),
          .exchange = by_address{rank, size, at},
          .meeting_point = at};
}

// For a job on one host whose launcher gives no port. The port is derived from `run`, which tells this run from that
// launcher's others.
inline job_description join_on_loopback(job_description job, std::string_view run) {
  const std::string tag = wire::sha256(run).substr(0, 16);
  job.exchange = by_address{.rank = job.rank,
                            .size = job.size,
                            .at = host_port{"localhost"},
                            .tag = tag,
                            .ports = by_address::derived_ports(tag)};
  return job;
}

inline job_description job_into(const setting& ticket_or_path) {
  return {
      .rank = no_rank, .size = 0, .launcher = "a ticket", .one_host = false, .ticket = ticket_source{ticket_or_path}};
}

inline job_description job_from_id(const job_id& id, int rank, int size, std::string_view how) {
  return {.rank = rank,
          .size = size,
          .launcher = std::string{how},
          .one_host = id.one_host(),
          .exchange = by_id(id, rank, size)};
}

}  // namespace rondo::detail
