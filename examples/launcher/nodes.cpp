#include "nodes.hpp"

#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <numeric>
#include <rondo/api.hpp>
#include <stdexcept>
#include <vector>

#include "posix.hpp"

namespace launcher {
namespace {

rondo::job job_of_nodes(const node_flags& given) try {
  if (given.count == 1 && given.rank.value_or(0) == 0)
    return rondo::job::at(given.rendezvous.value_or("localhost:1"), 0, 1);
  const auto at = [&](int rank, int count) {
    if (rank >= count)
      throw std::invalid_argument{"--node-rank counts from 0, so it must be below the " + std::to_string(count) +
                                  " of --nnodes"};
    return rondo::job::at(given.rendezvous.value_or(""), rank, count);
  };
  if (given.count && given.rank && given.rendezvous) return at(*given.rank, *given.count);

  const rondo::job launcher_job = rondo::job::detect();
  const bool agrees = given.count.value_or(launcher_job.size()) == launcher_job.size() &&
                      given.rank.value_or(launcher_job.rank()) == launcher_job.rank();
  if (launcher_job.size() > 1 && given.rendezvous)
    return at(given.rank.value_or(launcher_job.rank()), given.count.value_or(launcher_job.size()));
  if (agrees && !given.rendezvous) return launcher_job;
  throw std::invalid_argument{"give all of --nnodes, --node-rank and --rendezvous, since " +
                              (launcher_job.size() == 1
                                   ? "no launcher tells them"
                                   : "the launcher makes this node " + std::to_string(launcher_job.rank()) + " of " +
                                         std::to_string(launcher_job.size()))};
} catch (const rondo::error& error) {
  std::string text{error.message()};
  if (text.starts_with("address=")) throw std::invalid_argument{text.replace(0, 7, "--rendezvous")};
  throw std::runtime_error{text + "\nWith --nnodes 1, rondo-run ignores the launcher."};
}

bool loopback_is_up() {
  const descriptor probe{check(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "open a socket")};
  ifreq loopback{.ifr_ifrn = {"lo"}, .ifr_ifru = {}};
  return ::ioctl(probe.get(), SIOCGIFFLAGS, &loopback) != 0 || (loopback.ifr_flags & IFF_UP) != 0;
}

}  // namespace

struct nodes::communicators {
  rondo::basic_communicator<rondo::transport::tcp> all;

  // Aborting a communicator is the only way to notify all nodes at any time. An abort of `all` reports a failure, so a
  // request to stop needs a second communicator.
  rondo::basic_communicator<rondo::transport::tcp> stop = all.split(0);
};

nodes::nodes(const node_flags& given, int ranks_here) : assignment_{.job_size = ranks_here, .id = ""} {
  const rondo::job job = job_of_nodes(given);
  if (job.size() == 1) {
    if (!loopback_is_up()) assignment_.id = rondo::job::make_id();
    return;
  }
  try {
    // RONDO_TRANSPORT and RONDO_ALGORITHM are meant for the ranks, so they are overridden here.
    comms_ = std::make_unique<communicators>(communicators{
        rondo::basic_communicator<rondo::transport::tcp>{job, {.transport = "tcp", .algorithm = "automatic"}}});
    auto& all = comms_->all;
    std::vector<int> counts(static_cast<std::size_t>(all.size()));
    all.allgather(std::span{&ranks_here, 1}, counts);
    assignment_.first_rank = std::accumulate(counts.begin(), counts.begin() + all.rank(), 0);
    assignment_.job_size = std::accumulate(counts.begin(), counts.end(), 0);
    assignment_.alone_on_host = all.local_size() == 1;
    if (all.rank() == 0) assignment_.id = rondo::job::make_id();
    assignment_.id.resize(all.broadcast(assignment_.id.size(), 0));
    all.broadcast(assignment_.id, 0);
  } catch (const rondo::error& error) {
    throw std::runtime_error{"the nodes could not meet (each is a rank here): " + std::string{error.message()}};
  }
}

nodes::~nodes() = default;

std::optional<std::string> nodes::remote_failure() const try {
  if (comms_) comms_->all.check();
  return std::nullopt;
} catch (const rondo::error& error) {
  return "the job has failed on another node (each is a rank here): " + std::string{error.message()};
}

void nodes::report_failure(int status) const {
  if (comms_) comms_->all.abort("its rondo-run ends with status " + std::to_string(status));
}

bool nodes::stopping() const try {
  if (comms_) comms_->stop.check();
  return false;
} catch (const rondo::error& error) {
  return error.code() == rondo::errc::aborted;
}

void nodes::report_stop() const {
  if (comms_) comms_->stop.abort("its rondo-run was told to stop");
}

}  // namespace launcher
