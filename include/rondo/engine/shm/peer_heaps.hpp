// The heaps of a host's other ranks, as this rank has mapped them. It fetches an arena's descriptor from the owner's
// control thread when a call first refers to that arena.
//
// The mappings belong to a communicator and not to the job, so that a dead rank's memory is freed with the last
// communicator that it was in.
#pragma once

#include <rondo/engine/wait/backoff.hpp>
#include <rondo/os/shared_heap.hpp>
#include <rondo/os/socket.hpp>
#include <vector>

namespace rondo::detail {

class peer_heaps {
 public:
  peer_heaps(const wait_context& waiter, std::size_t peers) : waiter_{waiter}, arenas_(peers) {}

  // `peer` numbers the ranks of a workspace, and `comm_rank` is the same rank in the communicator.
  std::byte* resolve(int peer, int comm_rank, os::heap_location place) {
    std::vector<os::mapping>& mapped = arenas_[static_cast<std::size_t>(peer)];
    if (mapped.size() <= place.arena) mapped.resize(place.arena + std::size_t{1});
    if (!mapped[place.arena]) mapped[place.arena] = os::map_shared(fetch(comm_rank, place), place.writable != 0);
    return mapped[place.arena].get() + place.offset;
  }

 private:
  // The owner waits inside the call until its readers are done, so it can be gone only if the communicator has failed.
  [[nodiscard, gnu::cold]] os::descriptor fetch(int comm_rank, os::heap_location place) const {
    const comm_state& comm = waiter_.comm;
    wire::dialer dialer = waiter_.control->dialer_for(
        {.purpose = wire::purpose::heap, .peer = comm.in_job(comm_rank), .id = place.arena});
    wire::connection connection;
    for (backoff wait{waiter_};;) {
      if (!connection) connection = dialer.advance();
      const os::descriptor& socket = connection.socket.descriptor();
      const bool was_closed = connection && os::has_hung_up(socket);
      if (os::descriptor memory = connection ? os::fd_message{}.receive(socket) : os::descriptor{}) return memory;
      if (was_closed || (!connection && dialer.exhausted()))
        waiter_.throw_root_cause({errc::transport,
                                  text(comm.name(comm.rank), " cannot map the memory of ", comm.name(comm_rank), ": ",
                                       was_closed ? "it closed the connection" : dialer.report()),
                                  {comm_rank}});
      if (const interval pause = wait.next(); pause != interval{}) os::sleep_for(pause);
    }
  }

  const wait_context& waiter_;
  std::vector<std::vector<os::mapping>> arenas_;  // by peer and number
};

}  // namespace rondo::detail
