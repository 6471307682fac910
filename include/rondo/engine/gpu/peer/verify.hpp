// Proof that peer memory works. A mapping can open although a switch or an IOMMU drops what is written through it.
#pragma once

#include <cstdint>
#include <memory>
#include <numeric>
#include <rondo/engine/gpu/kernel_monitor.hpp>
#include <rondo/engine/gpu/peer/launch.hpp>
#include <vector>

namespace rondo::detail::gpu {

// Collective: an allgather of the ranks' numbers in `scratch`. It has a board of its own, so that giving up on it halts
// nothing else.
template <class V>
[[gnu::cold]] void verify_peer_writes(comm_impl& s, peer_memory<V>& peers, std::byte* scratch, unsigned threads,
                                      typename V::stream stream) {
  const os::mapping pinned = memory_pool<V>::get().obtain(memory_kind::pinned, sizeof(host_flags), true);
  host_flags* const words = std::construct_at(reinterpret_cast<host_flags*>(pinned.get()));
  std::vector<int> expected(static_cast<std::size_t>(s.size()));
  std::vector<int> found(expected.size());
  std::iota(expected.begin(), expected.end(), 1);
  std::byte* const mine = scratch + (found.size() * sizeof(int));
  V::clear(scratch, found.size() * sizeof(int), stream);
  V::copy(mine, &expected[static_cast<std::size_t>(s.rank())], sizeof(int), stream);
  V::finish(stream);

  // The first barrier lets this communicator's own ranks finish allocating.
  s.dispatch<collective::barrier>({});
  auto paused = memory_pool<V>::get().pause_allocation();
  s.dispatch<collective::barrier>({});

  const coll_args task{.kind = collective::allgather, .in = mine, .out = scratch, .count = sizeof(int)};
  const plan kernel =
      select_gpu_kernel(call_shape::of(task, call_source::gpu), s.size(), peers.topology(), algorithm::automatic);
  peer_launch<V>{peers, task, *s.members(), kernel}.launch(stream, threads, {words, 1, false}, 0);
  for (const instant limit = clock::now() + 5s; observe(words->succeeded.at[0]) == 0 && clock::now() < limit;)
    os::sleep_for(100us);
  std::atomic_ref{words->halt}.store(1);
  V::finish(stream);
  paused.unlock();
  V::copy(found.data(), scratch, found.size() * sizeof(int), stream);
  V::finish(stream);

  const auto missing = std::ranges::mismatch(found, expected).in1;
  peer_access_problem dropped;
  if (missing != found.end())
    dropped = {text("rank ", s.rank(), " gets no data from the GPU of rank ", missing - found.begin()),
               "An IOMMU, or ACS on a PCIe switch, can drop writes between GPUs; try iommu=pt and turning ACS off."};
  peers.agree(s, dropped);
}

}  // namespace rondo::detail::gpu
