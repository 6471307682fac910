// Opening the windows of all of a communicator's GPUs to each other, or finding out why that cannot be done.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <rondo/device/gpu/memory_pool.hpp>
#include <rondo/device/gpu/peer_channel.hpp>
#include <rondo/engine/comm/comm_impl.hpp>
#include <rondo/engine/gpu/peer/access.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail::gpu {

// How many of the communicator's ranks seem to be threads of this process.
[[gnu::cold]] inline int ranks_in_process(const comm_impl& s) {
  const wire::peer_table* const cards = s.job()->roster();
  if (cards == nullptr) return 1;
  const wire::peer_info& own = (*cards)[cards->rank()];
  return static_cast<int>(std::ranges::count_if(s.members()->members(), [&](int rank) {
    return (*cards)[rank].pid == own.pid && (*cards)[rank].host == own.host;
  }));
}

template <class V>
class peer_memory {
 public:
  // Collective. All ranks come to the same conclusion, which `barred` has.
  [[gnu::cold]] peer_memory(comm_impl& s, const device_properties& card, typename V::stream stream)
      : barred{rule_out(s)} {
    if (barred) return;
    const auto size = static_cast<std::size_t>(s.size());
    shape.slot_bytes = std::bit_floor(cells_of_a_step / size);
    shape.channel_bytes =
        sizeof(channel_header) + (2 * size * ((2 * peer_buffer_layout::ll_payload_bytes) + shape.slot_bytes));

    const auto lease = std::make_shared<os::liveness_token>();
    offer mine{.process = process_token(), .gpu = {V::name, card}, .lease = lease->id};
    windows.resize(size);
    os::mapping& own = windows[static_cast<std::size_t>(s.rank())];
    peer_access_problem found;
    try {
      own = open_own(mine, ranks_in_process(s) < s.size(), stream);
    } catch (const error& refusal) {
      found = {text("rank ", s.rank(), " cannot share its GPU memory: ", refusal.message()),
               "Check that the GPU has memory to spare, and that its driver allows IPC and peer access."};
    }
    const std::vector<offer> offers = allgather(s, mine);

    const bool demanded = needs_shared_memory(s.job()->config.forced.allreduce);
    for (std::size_t rank = 0; rank < size; ++rank) {
      const offer& theirs = offers[rank];
      if (own && theirs.process != mine.process) memory_pool<V>::get().add_importer(own, theirs.lease);
      if (!found && !windows[rank] && theirs.window != nullptr) {
        found = examine_pair<V>(mine.gpu, theirs.gpu, demanded);
        if (!found) found = open_peer(mine, theirs, lease, windows[rank]);
        if (found)
          found.reason = text("rank ", s.rank(), " cannot use the GPU memory of rank ", rank, ": ", found.reason);
      }

      // Blocks that wait for each other must all be resident, and a multiprocessor holds at least one.
      const auto on_that_gpu =
          std::ranges::count_if(offers, [&](const offer& o) { return o.gpu.bus == theirs.gpu.bus; });
      channels = std::clamp(theirs.gpu.multiprocessors / static_cast<unsigned>(on_that_gpu), 1U, channels);
    }
    agree(s, found);
  }

  [[nodiscard]] gpu_topology topology() const {
    return {.peer_channels = barred ? 0 : channels,
            .peer_cell_bytes = shape.slot_bytes,
            .one_shot_cell_bytes = peer_buffer_layout::ll_payload_bytes};
  }

  // Collective. The lowest rank's obstacle, if any has one, becomes that of all.
  [[gnu::cold]] void agree(comm_impl& s, const peer_access_problem& found) {
    struct {
      std::array<char, 256> reason, remedy;
    } mine{};
    found.reason.copy(mine.reason.data(), mine.reason.size() - 1);
    found.remedy.copy(mine.remedy.data(), mine.remedy.size() - 1);
    for (const auto& theirs : allgather(s, mine))
      if (!barred) barred = {theirs.reason.data(), theirs.remedy.data()};
    if (barred) windows.clear();
  }

  peer_access_problem barred;
  std::vector<os::mapping> windows;  // by rank
  peer_buffer_layout shape{};
  unsigned channels = max_channels;

 private:
  static constexpr std::size_t cells_of_a_step = 512 << 10;

  struct offer {
    std::array<std::uint64_t, 2> process;
    gpu_description gpu;
    os::liveness_token::name lease;  // held while the rank has another process's window open
    std::byte* window = nullptr;     // null if it has none to share
    memory_handle handle{};
  };

  [[gnu::cold]] static std::string rule_out(const comm_impl& s) {
    const forced_algorithms& forced = s.job()->config.forced;
    if (s.size() == 1) return "it has no peers";
    if (s.members()->gpus() < s.size()) return "some ranks have no GPU";
    if (!s.hosts().one_host()) return "the ranks are on several hosts";
    if (!s.job()->windows) return "the transport is " + s.job()->transport_name;
    if (s.size() > static_cast<int>(max_peers)) return text("there are more than ", max_peers, " ranks");
    if (forced.broadcast != algorithm::automatic || (forced.any() && !needs_shared_memory(forced.allreduce)))
      return "a schedule is demanded";
    return "";
  }

  // A pid alone may be that of a process in another container.
  static std::array<std::uint64_t, 2> process_token() {
    static const std::string drawn = os::random_bytes(sizeof(std::uint64_t));
    std::array<std::uint64_t, 2> token{static_cast<std::uint64_t>(::getpid())};
    std::memcpy(&token[1], drawn.data(), drawn.size());
    return token;
  }

  template <class T>
  [[gnu::cold]] static std::vector<T> allgather(comm_impl& s, const T& mine) {
    std::vector<T> all(static_cast<std::size_t>(s.size()));
    s.dispatch<collective::allgather>({.kind = collective::allgather,
                                       .in = reinterpret_cast<const std::byte*>(&mine),
                                       .out = reinterpret_cast<std::byte*>(all.data()),
                                       .count = sizeof mine});
    return all;
  }

  // A handle shows the whole of the 2 MiB blocks that its memory lies in.
  [[gnu::cold]] os::mapping open_own(offer& mine, bool exported, typename V::stream stream) const {
    const std::size_t room = std::min(max_channels, mine.gpu.multiprocessors);
    const std::size_t bytes = round_up(peer_buffer_layout::header_bytes + (room * shape.channel_bytes), 2 << 20);
    os::mapping own = memory_pool<V>::get().obtain(memory_kind::coherent, bytes, !exported);
    if (exported) mine.handle = V::export_memory(own.get());
    V::clear(own.get(), bytes, stream);
    V::finish(stream);
    mine.window = own.get();
    return own;
  }

  // A process cannot open its own handle.
  [[gnu::cold]] static peer_access_problem open_peer(const offer& mine, const offer& theirs,
                                                     const std::shared_ptr<os::liveness_token>& lease,
                                                     os::mapping& window) try {
    if (theirs.process != mine.process) {
      window = memory_pool<V>::get().import(theirs.handle, lease);
      return {};
    }
    if (theirs.gpu.bus != mine.gpu.bus) V::enable_access(V::device_at(theirs.gpu.bus.data()).value_or(-1));
    window = memory_pool<V>::get().share(theirs.window);
    return {window ? "" : "that rank has given it up"};
  } catch (const error& refusal) {
    return {std::string{refusal.message()}, show_all_gpus};
  }
};

}  // namespace rondo::detail::gpu
