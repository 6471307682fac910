// Opening the windows of all of a communicator's GPUs to each other, or finding out why that cannot be done.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <rondo/device/gpu/channel.hpp>
#include <rondo/device/gpu/resources.hpp>
#include <rondo/engine/session.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail::gpu {

// How many of the communicator's ranks seem to be threads of this process.
[[gnu::cold]] inline int housemates(const session& s) {
  const wire::roster* const cards = s.job()->roster();
  if (cards == nullptr) return 1;
  const wire::card& own = (*cards)[cards->rank()];
  return static_cast<int>(std::ranges::count_if(s.members()->members(), [&](int rank) {
    return (*cards)[rank].pid == own.pid && (*cards)[rank].host == own.host;
  }));
}

template <class V>
class peer_memory {
 public:
  // Collective. All ranks come to the same conclusion, which `obstacle` has.
  [[gnu::cold]] peer_memory(session& s, const properties& card, typename V::stream stream) : obstacle{rule_out(s)} {
    if (!obstacle.empty()) return;
    const auto size = static_cast<std::size_t>(s.size());
    shape.cell_bytes = std::bit_floor(cells_of_a_step / size);
    shape.channel_bytes = sizeof(channel_header) + (2 * size * ((2 * window_shape::wire_payload) + shape.cell_bytes));

    offer mine{.process = process_token(), .device = V::current(), .multiprocessors = card.multiprocessors};
    std::string_view{V::name}.copy(mine.vendor.data(), mine.vendor.size() - 1);
    card.bus.copy(mine.bus.data(), mine.bus.size() - 1);
    const os::mapping own =
        open_own(mine, std::min(most_channels, card.multiprocessors), housemates(s) < s.size(), stream);
    const std::vector<offer> offers = allgather(s, mine);

    int unreachable = -1;
    for (const offer& theirs : offers) {
      windows.push_back(std::ssize(windows) == s.rank() ? own : open_peers(mine, theirs));
      if (!windows.back() && unreachable < 0) unreachable = static_cast<int>(windows.size()) - 1;

      // Blocks that wait for each other must all be resident, and a multiprocessor holds at least one.
      const auto on_that_gpu = static_cast<unsigned>(std::ranges::count(offers, theirs.bus, &offer::bus));
      channels = std::clamp(theirs.multiprocessors / on_that_gpu, 1U, channels);
    }
    agree(s, unreachable, " cannot open the GPU memory of rank ");
  }

  // Collective. `peer` is one that this rank has that `problem` with, or -1.
  [[gnu::cold]] void agree(session& s, int peer, std::string_view problem) {
    for (int rank = 0; const int theirs : allgather(s, peer)) {
      if (theirs >= 0 && obstacle.empty()) obstacle = text("rank ", rank, problem, theirs);
      ++rank;
    }
    if (!obstacle.empty()) windows.clear();
  }

  std::string obstacle;              // empty if there is none
  std::vector<os::mapping> windows;  // by rank
  window_shape shape{};
  unsigned channels = most_channels;

 private:
  static constexpr std::size_t cells_of_a_step = 512 << 10;

  struct offer {
    std::array<std::uint64_t, 2> process;
    int device;
    unsigned multiprocessors;
    std::byte* window = nullptr;
    std::array<char, 16> vendor{}, bus{};
    memory_handle handle{};
  };

  [[gnu::cold]] static std::string rule_out(const session& s) {
    const forced_algorithms& forced = s.job()->chosen.forced;
    if (s.size() == 1) return "it has no peers";
    if (s.members()->gpus() < s.size()) return "some ranks have no GPU";
    if (!s.hosts().one_host()) return "the ranks are on several hosts";
    if (!s.job()->windows) return "the transport is " + s.job()->transport_name;
    if (s.size() > static_cast<int>(most_peers)) return text("there are more than ", most_peers, " ranks");
    if (forced.broadcast != algorithm::automatic || (forced.any() && !in_window(forced.allreduce)))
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
  [[gnu::cold]] static std::vector<T> allgather(session& s, const T& mine) {
    std::vector<T> all(static_cast<std::size_t>(s.size()));
    s.dispatch<collective::allgather>({.kind = collective::allgather,
                                       .in = reinterpret_cast<const std::byte*>(&mine),
                                       .out = reinterpret_cast<std::byte*>(all.data()),
                                       .count = sizeof mine});
    return all;
  }

  // A handle shows the whole of the 2 MiB blocks that its memory lies in.
  [[gnu::cold]] os::mapping open_own(offer& mine, unsigned room, bool exported, typename V::stream stream) const {
    const std::size_t bytes = round_up(window_shape::header_bytes + (room * shape.channel_bytes), 2 << 20);
    os::mapping own = heap<V>::get().obtain(memory_kind::coherent, bytes, !exported);
    if (!own || (exported && !V::export_memory(own.get(), mine.handle))) return nullptr;
    V::clear(own.get(), bytes, stream);
    V::finish(stream);
    mine.window = own.get();
    return own;
  }

  // A process cannot open its own handle.
  [[gnu::cold]] static os::mapping open_peers(const offer& mine, const offer& theirs) {
    if (theirs.window == nullptr || theirs.vendor != mine.vendor) return nullptr;
    if (theirs.process != mine.process) return heap<V>::get().import(theirs.handle);
    return theirs.device == mine.device || V::reach(theirs.device) ? heap<V>::get().share(theirs.window) : nullptr;
  }
};

}  // namespace rondo::detail::gpu
