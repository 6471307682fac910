// A test at start-up that writes to peers' GPUs arrive. A mapping can succeed although a PCIe switch or an IOMMU drops
// what is written through it.
#pragma once

#include <cstdint>
#include <memory>
#include <numeric>
#include <rondo/engine/gpu/peer/launch.hpp>
#include <vector>

namespace rondo::detail::gpu {

// Collective. It runs an allgather of the ranks' numbers in `scratch`, and gives `peers` a problem if any is missing.
// The kernel has host flags of its own, so that halting it halts nothing else.
inline void verify_peer_writes(comm_impl& comm, const runtime& rt, peer_memory& peers, std::byte* scratch,
                               stream_handle stream) {
  memory_pool& pool = memory_pool::of(rt);
  const os::mapping pinned = pool.allocate(memory_kind::pinned, sizeof(host_flags), true);
  host_flags* const flags = std::construct_at(reinterpret_cast<host_flags*>(pinned.get()));
  std::vector<int> expected(static_cast<std::size_t>(comm.size()));
  std::vector<int> received(expected.size());
  std::iota(expected.begin(), expected.end(), 1);
  const std::size_t bytes = received.size() * sizeof(int);
  std::byte* const input = scratch + bytes;
  rt.clear(scratch, bytes, stream);
  rt.copy(input, &expected[static_cast<std::size_t>(comm.rank())], sizeof(int), stream);
  rt.synchronize(stream);

  // The first barrier lets this communicator's own ranks finish allocating, before any of them pauses allocation.
  comm.dispatch<collective::barrier>({});
  auto paused = pool.pause_allocation();
  comm.dispatch<collective::barrier>({});

  const coll_args args{.kind = collective::allgather, .in = input, .out = scratch, .count = sizeof(int)};
  const plan stages =
      select_gpu_kernel(call_shape::of(args, call_source::gpu), comm.size(), peers.topology(), algorithm::automatic);
  launch_peer_kernel(rt, peers, args, stages, stream, {flags, 1, false}, 0);
  for (const stopwatch waited; load_flag(flags->succeeded.at[0]) == 0 && waited.elapsed() < 5s;) os::sleep_for(100us);
  std::atomic_ref{flags->halt}.store(1);
  rt.synchronize(stream);
  paused.unlock();
  rt.copy(received.data(), scratch, bytes, stream);
  rt.synchronize(stream);

  const auto missing = std::ranges::mismatch(received, expected).in1;
  peer_access_problem dropped;
  if (missing != received.end())
    dropped = {text("rank ", comm.rank(), " gets no data from the GPU of rank ", missing - received.begin()),
               "An IOMMU, or ACS on a PCIe switch, can drop writes between GPUs; try iommu=pt and turning ACS off."};
  peers.agree_on_problem(comm, dropped);
}

}  // namespace rondo::detail::gpu
