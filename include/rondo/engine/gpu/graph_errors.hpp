// The errors of a call that a graph replays. It has no number, so they cannot name it as other errors do.
#pragma once

#include <rondo/engine/wait/wait_context.hpp>
#include <vector>

namespace rondo::detail::gpu::graph_errors {

inline error mismatch(const wait_context& waiter, int peer) {
  const comm_state& comm = waiter.comm;
  return waiter.mismatch_error(peer,
                               text(comm.name(comm.rank), " and ", comm.name(peer), " disagree on a call in a graph",
                                    "\nEvery rank must capture the same calls, and launch them in the same order."));
}

inline error blame(errc code, const char* verb, const comm_state& comm, const std::vector<int>& ranks,
                   interval waited) {
  return {code,
          text(comm.name(ranks[0]), verb, " a call in a graph\n  ", comm.name(comm.rank), " has waited ",
               to_string(waited), "\nEvery rank must launch the graph equally often."),
          ranks};
}

inline error left(const comm_state& comm, const std::vector<int>& ranks, interval waited) {
  return blame(errc::peer_lost, " left before", comm, ranks, waited);
}

inline error late(const comm_state& comm, const std::vector<int>& ranks, interval waited) {
  return blame(errc::timeout, " holds up", comm, ranks, waited);
}

}  // namespace rondo::detail::gpu::graph_errors
