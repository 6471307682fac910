// Divides the GPU ranks of this host into islands, and gives each rank a peer buffer that its island maps. layout.hpp
// says what the buffer holds.
#pragma once

#include <algorithm>
#include <numeric>
#include <rondo/device/gpu/local_launches.hpp>
#include <rondo/engine/gpu/peer/layout.hpp>
#include <rondo/engine/gpu/peer/sharing.hpp>
#include <string>
#include <vector>

namespace rondo::detail::gpu {

// How many of the communicator's ranks seem to be threads of this process.
inline int ranks_in_process(const comm_impl& comm) {
  const wire::peer_table* const peers = comm.job()->peers();
  if (peers == nullptr) return 1;
  const wire::peer_info& own = (*peers)[peers->rank()];
  return static_cast<int>(std::ranges::count_if(comm.state()->members(), [&](int rank) {
    return (*peers)[rank].pid == own.pid && (*peers)[rank].host == own.host;
  }));
}

// Each of `count` GPUs joins the first island that has room, and whose members it can all write to and be written by.
// `may_write` has a row for each. Returns the island of GPU `own`.
inline std::vector<std::size_t> find_island(const std::vector<char>& may_write, std::size_t count, std::size_t own) {
  std::vector<std::vector<std::size_t>> islands;
  std::size_t own_island = 0;
  for (std::size_t next = 0; next < count; ++next) {
    const auto is_linked = [&](std::size_t other) {
      return may_write[(next * count) + other] != 0 && may_write[(other * count) + next] != 0;
    };
    auto joined = std::ranges::find_if(islands, [&](const std::vector<std::size_t>& each) {
      return each.size() < max_peers && std::ranges::all_of(each, is_linked);
    });
    if (joined == islands.end()) joined = islands.emplace(islands.end());
    joined->push_back(next);
    if (next == own) own_island = static_cast<std::size_t>(joined - islands.begin());
  }
  return islands[own_island];
}

class peer_memory {
 public:
  // Collective among the GPU ranks of this host. If any mapping of an island fails, its ranks become islands of one.
  peer_memory(comm_impl& comm, const runtime& rt, const device_properties& properties, stream_handle stream)
      : threads{properties.threads} {
    const std::vector<int> gpu_ranks = gpu_ranks_of_host(comm);
    const std::vector<neighbour> neighbours =
        exchange_one(comm, gpu_ranks, neighbour{comm.rank(), process_id(), {rt.name(), properties}});
    peer_access_problem own_problem = form_island(comm, rt, gpu_ranks, neighbours);
    count_blocks(neighbours);

    const bool holds_all = group.size() > 1 && std::cmp_equal(group.size(), comm.size());
    const os::mapping own = allocate_own(rt, holds_all, stream);
    shared_buffers shared = group.size() > 1 ? share_among(comm, group, rt, own) : shared_buffers{{own}, {}};
    buffers = std::move(shared.buffers);
    if (!shared.problem && group.size() > 1) shared.problem = test_writes(comm, rt, stream);
    if (shared.problem) {
      own_problem = shared.problem;
      group = {{group.own()}};
      buffers = {own};
    }
    if (!holds_all || shared.problem) channels = 0;
    problem = agree_on_problem(comm, gpu_ranks, own_problem);
    if (!problem && channels == 0) problem = {plain_reason(comm)};
  }

  // Whether one island holds all ranks, so that a peer kernel can run a call by itself.
  [[nodiscard]] bool holds_all_ranks() const { return channels != 0; }

  [[nodiscard]] std::byte* at(std::size_t member, std::size_t offset) const { return buffers[member].get() + offset; }
  [[nodiscard]] peer_buffer_layout::flags* flags_of(std::size_t member) const {
    return reinterpret_cast<peer_buffer_layout::flags*>(at(member, 0));
  }

  // What the selector needs to know for planning a peer kernel.
  [[nodiscard]] gpu_topology topology() const {
    return {.peer_channels = channels,
            .peer_cell_bytes = peer_buffer_layout::channel_for(group.size()).slot_bytes,
            .one_shot_cell_bytes = channel_layout::ll_payload_bytes};
  }

  island group;
  std::vector<os::mapping> buffers;  // by member
  peer_access_problem problem;       // why there are several islands
  unsigned threads;
  unsigned channels = max_channels;  // the largest grid of a peer kernel
  unsigned own_blocks = 1;           // how many blocks this rank may keep resident on its GPU

 private:
  // In a communicator that has joined without GPUs, the ranks connect theirs all together.
  static std::vector<int> gpu_ranks_of_host(const comm_impl& comm) {
    if (!comm.job()->shares_memory) return {comm.rank()};
    std::vector<int> ranks = comm.hosts().host_ranks(comm.rank());
    if (comm.job()->gpu.for_all_calls) std::erase_if(ranks, [&](int rank) { return !comm.state()->has_gpu(rank); });
    return ranks;
  }

  // The reasons that have no remedy.
  static std::string plain_reason(const comm_impl& comm) {
    if (comm.size() == 1) return "it has no peers";
    if (comm.state()->mixes_devices()) return "some ranks have no GPU";
    if (!comm.hosts().one_host()) return "the ranks are on several hosts";
    if (!comm.job()->shares_memory) return "the transport is " + comm.job()->transport_name;
    return text("there are more than ", max_peers, " ranks");
  }

  // Returns why this rank cannot write to the first neighbour that it cannot.
  peer_access_problem form_island(comm_impl& comm, const runtime& rt, std::span<const int> ranks,
                                  const std::vector<neighbour>& neighbours) {
    const auto own = static_cast<std::size_t>(std::ranges::find(ranks, comm.rank()) - ranks.begin());
    const bool forced = needs_shared_memory(comm.job()->config.forced.allreduce);
    peer_access_problem first;
    std::vector<char> may_write;
    for (const neighbour& peer : neighbours) {
      const peer_access_problem found = check_peer_access(rt, neighbours[own].gpu, peer.gpu, forced);
      may_write.push_back(found ? 0 : 1);
      if (found && !first) first = {cannot_use(comm.rank(), peer.rank, found.reason), found.remedy};
    }
    const std::vector<char> all = exchange_among<char>(comm, call_context::of(comm), ranks, may_write);
    for (const std::size_t member : find_island(all, ranks.size(), own)) group.members.push_back(neighbours[member]);
    group.me = group.place_of(comm.rank());
    return first;
  }

  // Blocks that wait for each other must all be resident at once, and a multiprocessor holds at least one.
  void count_blocks(const std::vector<neighbour>& neighbours) {
    const auto blocks_of = [&](const neighbour& rank) {
      const auto on_that_gpu =
          std::ranges::count_if(neighbours, [&](const neighbour& other) { return other.gpu.bus == rank.gpu.bus; });
      return std::max(rank.gpu.multiprocessors / static_cast<unsigned>(on_that_gpu), 1U);
    };
    own_blocks = blocks_of(group.own());
    for (const neighbour& member : group.members) channels = std::min(channels, blocks_of(member));
  }

  [[nodiscard]] os::mapping allocate_own(const runtime& rt, bool holds_all, stream_handle stream) const {
    using layout = peer_buffer_layout;
    const std::size_t channels_bytes = holds_all ? channels * layout::channel_for(group.size()).channel_bytes : 0;
    const std::size_t bytes =
        group.size() == 1 ? layout::eager : layout::inboxes + (holds_all ? channels_bytes : layout::inboxes_bytes);
    os::mapping own = allocate_for(group, rt, memory_kind::coherent, bytes);
    rt.clear(own.get(), sizeof(layout::flags), stream);
    if (holds_all) rt.clear(own.get() + layout::channels, channels_bytes, stream);
    rt.synchronize(stream);
    return own;
  }

  // Collective over the island. A mapping can succeed although a PCIe switch or an IOMMU drops what is written through
  // it.
  peer_access_problem test_writes(comm_impl& comm, const runtime& rt, stream_handle stream) const {
    const auto word_of = [&](std::size_t member) {
      return reinterpret_cast<std::byte*>(&flags_of(member)->test_words.at[group.me]);
    };
    const int one = 1;
    rt.copy(word_of(group.me), &one, sizeof one, stream);
    std::vector<copy_args> writes;
    for (std::size_t member = 0; member < group.size(); ++member)
      if (member != group.me) writes.push_back({word_of(member), word_of(group.me), sizeof one});
    launch_copies(rt, writes, 1, stream);
    rt.synchronize(stream);
    exchange_one(comm, group.ranks(), one);

    std::vector<int> received(group.size());
    rt.copy(received.data(), &flags_of(group.me)->test_words, received.size() * sizeof one, stream);
    rt.synchronize(stream);
    const auto missing = static_cast<std::size_t>(std::ranges::find(received, 0) - received.begin());
    peer_access_problem dropped;
    if (missing != group.size())
      dropped = {text("rank ", comm.rank(), " gets no data from the GPU of rank ", group.members[missing].rank),
                 "An IOMMU, or ACS on a PCIe switch, can drop writes between GPUs; try iommu=pt and turning ACS off."};
    return agree_on_problem(comm, group.ranks(), dropped);
  }
};

}  // namespace rondo::detail::gpu
