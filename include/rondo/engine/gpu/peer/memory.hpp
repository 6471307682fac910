// Gives each rank of a communicator a peer buffer on its GPU and maps them all into every rank, or finds out why that
// cannot be done.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <rondo/engine/comm/comm_impl.hpp>
#include <rondo/engine/gpu/memory_pool.hpp>
#include <rondo/engine/gpu/peer/access.hpp>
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

// An allgather of one struct in host memory. It is part of a communicator's set-up, so it takes no call number.
template <class T>
std::vector<T> allgather_struct(comm_impl& comm, const T& own) {
  std::vector<T> all(static_cast<std::size_t>(comm.size()));
  comm.dispatch<collective::allgather>({.kind = collective::allgather,
                                        .in = reinterpret_cast<const std::byte*>(&own),
                                        .out = reinterpret_cast<std::byte*>(all.data()),
                                        .count = sizeof own});
  return all;
}

class peer_memory {
 public:
  // Collective. Afterwards either all ranks have all buffers, or all have the same `problem`.
  peer_memory(comm_impl& comm, const runtime& rt, const device_properties& properties, stream_handle stream)
      : problem{rule_out(comm)}, rank{comm.rank()}, threads{properties.threads}, rt_{rt}, pool_{memory_pool::of(rt)} {
    if (problem) return;
    const auto size = static_cast<std::size_t>(comm.size());
    layout.slot_bytes = std::bit_floor(slot_bytes_of_all_ranks / size);
    layout.channel_bytes =
        sizeof(channel_header) + (2 * size * ((2 * peer_buffer_layout::ll_payload_bytes) + layout.slot_bytes));

    const auto token = std::make_shared<os::liveness_token>();
    buffer_info own_info{.process = process_id(), .gpu = {rt.name(), properties}, .token = token->id};
    buffers.resize(size);
    os::mapping& own = buffers[static_cast<std::size_t>(comm.rank())];
    peer_access_problem own_problem;
    try {
      own = allocate_own(own_info, ranks_in_process(comm) < comm.size(), stream);
    } catch (const error& refusal) {
      own_problem = {text("rank ", comm.rank(), " cannot share its GPU memory: ", refusal.message()),
                     "Check that the GPU has memory to spare, and that its driver allows IPC and peer access."};
    }
    const std::vector<buffer_info> infos = allgather_struct(comm, own_info);

    const bool forced = needs_shared_memory(comm.job()->config.forced.allreduce);
    for (std::size_t r = 0; r < size; ++r) {
      const buffer_info& peer = infos[r];
      if (own && peer.process != own_info.process) pool_.add_importer(own, peer.token);
      if (!own_problem && !buffers[r] && peer.address != nullptr) {
        own_problem = check_peer_access(rt, own_info.gpu, peer.gpu, forced);
        if (!own_problem) own_problem = map_peer(own_info, peer, token, buffers[r]);
        if (own_problem)
          own_problem.reason =
              text("rank ", comm.rank(), " cannot use the GPU memory of rank ", r, ": ", own_problem.reason);
      }

      // Blocks that wait for each other must all be resident at once, and a multiprocessor holds at least one.
      const auto on_that_gpu =
          std::ranges::count_if(infos, [&](const buffer_info& other) { return other.gpu.bus == peer.gpu.bus; });
      channels = std::clamp(peer.gpu.multiprocessors / static_cast<unsigned>(on_that_gpu), 1U, channels);
    }
    agree_on_problem(comm, own_problem);
  }

  [[nodiscard]] bool usable() const { return !problem; }

  // What the selector needs to know for planning a peer kernel.
  [[nodiscard]] gpu_topology topology() const {
    return {.peer_channels = usable() ? channels : 0,
            .peer_cell_bytes = layout.slot_bytes,
            .one_shot_cell_bytes = peer_buffer_layout::ll_payload_bytes};
  }

  // Collective. If any rank has a problem, all take that of the lowest such rank, and drop their buffers.
  void agree_on_problem(comm_impl& comm, const peer_access_problem& own_problem) {
    struct {
      std::array<char, 256> reason, remedy;
    } own{};
    own_problem.reason.copy(own.reason.data(), own.reason.size() - 1);
    own_problem.remedy.copy(own.remedy.data(), own.remedy.size() - 1);
    for (const auto& other : allgather_struct(comm, own))
      if (!problem) problem = {other.reason.data(), other.remedy.data()};
    if (problem) buffers.clear();
  }

  peer_access_problem problem;
  std::vector<os::mapping> buffers;  // by rank
  peer_buffer_layout layout{};
  int rank;
  unsigned channels = max_channels, threads;  // the largest grid of a peer kernel

 private:
  static constexpr std::size_t slot_bytes_of_all_ranks = 512 << 10;  // in one step of one channel

  // What each rank tells the others.
  struct buffer_info {
    std::array<std::uint64_t, 2> process;
    gpu_description gpu;
    os::liveness_token::name token;  // held for as long as the rank has another process's buffer mapped
    std::byte* address = nullptr;    // null if the rank has no buffer to share
    ipc_handle handle{};
  };

  // The reasons that every rank knows without asking the others.
  static std::string rule_out(const comm_impl& comm) {
    const forced_algorithms& forced = comm.job()->config.forced;
    if (comm.size() == 1) return "it has no peers";
    if (comm.state()->gpus() < comm.size()) return "some ranks have no GPU";
    if (!comm.hosts().one_host()) return "the ranks are on several hosts";
    if (!comm.job()->shares_memory) return "the transport is " + comm.job()->transport_name;
    if (comm.size() > static_cast<int>(max_peers)) return text("there are more than ", max_peers, " ranks");
    if (forced.broadcast != algorithm::automatic || (forced.any() && !needs_shared_memory(forced.allreduce)))
      return "a schedule is demanded";
    return "";
  }

  // The pid and a random number, since a process in another container may have the same pid.
  static std::array<std::uint64_t, 2> process_id() {
    static const std::string random = os::random_bytes(sizeof(std::uint64_t));
    std::array<std::uint64_t, 2> id{static_cast<std::uint64_t>(::getpid())};
    std::memcpy(&id[1], random.data(), random.size());
    return id;
  }

  // An IPC handle exposes the whole of each 2 MiB block that the memory touches, so the buffer takes whole blocks.
  os::mapping allocate_own(buffer_info& info, bool exported, stream_handle stream) const {
    const std::size_t own_channels = std::min(max_channels, info.gpu.multiprocessors);
    const std::size_t bytes =
        round_up(peer_buffer_layout::header_bytes + (own_channels * layout.channel_bytes), 2 << 20);
    os::mapping own = pool_.allocate(memory_kind::coherent, bytes, !exported);
    if (exported) info.handle = rt_.export_memory(own.get());
    rt_.clear(own.get(), bytes, stream);
    rt_.synchronize(stream);
    info.address = own.get();
    return own;
  }

  // A process cannot open its own IPC handle, so ranks that are threads of one use each other's addresses.
  peer_access_problem map_peer(const buffer_info& own, const buffer_info& peer,
                               const std::shared_ptr<os::liveness_token>& token, os::mapping& buffer) const try {
    if (peer.process != own.process) {
      buffer = pool_.import(peer.handle, token);
      return {};
    }
    if (peer.gpu.bus != own.gpu.bus) rt_.enable_access(rt_.device_at(peer.gpu.bus.data()).value_or(-1));
    buffer = pool_.share(peer.address);
    return {buffer ? "" : "that rank has given it up"};
  } catch (const error& refusal) {
    return {std::string{refusal.message()}, show_all_gpus};
  }

  const runtime& rt_;
  memory_pool& pool_;
};

}  // namespace rondo::detail::gpu
