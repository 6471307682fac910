// Allocates GPU memory on each rank of an island, and maps it into all the others.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <rondo/engine/gpu/memory_pool.hpp>
#include <rondo/engine/gpu/peer/access.hpp>
#include <rondo/engine/gpu/peer/exchange.hpp>
#include <span>
#include <string>
#include <vector>

namespace rondo::detail::gpu {

// The pid and a random number, since a process in another container may have the same pid.
inline std::array<std::uint64_t, 2> process_id() {
  static const std::string random = os::random_bytes(sizeof(std::uint64_t));
  std::array<std::uint64_t, 2> id{static_cast<std::uint64_t>(::getpid())};
  std::memcpy(&id[1], random.data(), random.size());
  return id;
}

// A GPU rank of this host.
struct neighbour {
  int rank;
  std::array<std::uint64_t, 2> process;
  gpu_description gpu;
};

// The ranks whose GPUs write to each other's memory, in ascending order.
struct island {
  [[nodiscard]] std::size_t size() const { return members.size(); }
  [[nodiscard]] const neighbour& own() const { return members[me]; }

  [[nodiscard]] std::vector<int> ranks() const {
    std::vector<int> all(size());
    std::ranges::transform(members, all.begin(), &neighbour::rank);
    return all;
  }

  // A rank's place among the members, or `size()` if it is none.
  [[nodiscard]] std::size_t place_of(int rank) const {
    return static_cast<std::size_t>(std::ranges::find(members, rank, &neighbour::rank) - members.begin());
  }

  [[nodiscard]] bool spans_processes() const {
    return std::ranges::any_of(members, [&](const neighbour& each) { return each.process != own().process; });
  }

  std::vector<neighbour> members;
  std::size_t me = 0;
};

// An IPC handle exposes the whole of each 2 MiB block that the memory touches, so shared memory takes whole blocks.
inline os::mapping allocate_for(const island& among, const runtime& rt, memory_kind kind, std::size_t bytes) {
  const bool exported = among.spans_processes();
  return memory_pool::of(rt).allocate(kind, exported ? round_up(bytes, 2 << 20) : bytes, !exported);
}

// Collective over `ranks`. Returns the problem of the first that has one.
inline peer_access_problem agree_on_problem(comm_impl& comm, std::span<const int> ranks,
                                            const peer_access_problem& own) {
  struct {
    std::array<char, 256> reason, remedy;
  } words{};
  own.reason.copy(words.reason.data(), words.reason.size() - 1);
  own.remedy.copy(words.remedy.data(), words.remedy.size() - 1);
  for (const auto& other : exchange_one(comm, ranks, words))
    if (other.reason[0] != 0) return {other.reason.data(), other.remedy.data()};
  return {};
}

inline std::string cannot_use(int rank, int peer, std::string_view reason) {
  return text("rank ", rank, " cannot use the GPU memory of rank ", peer, ": ", reason);
}

struct shared_buffers {
  std::vector<os::mapping> buffers;  // by member; empty after a problem
  peer_access_problem problem;       // the same on all members
};

// Collective over the island. `own` comes from `allocate_for`, or is null if this rank has nothing to share.
inline shared_buffers share_among(comm_impl& comm, const island& among, const runtime& rt, const os::mapping& own) {
  struct offer {
    std::byte* address;
    ipc_handle handle;
    os::liveness_token::name token;  // held for as long as the rank has another process's buffer mapped
  };
  memory_pool& pool = memory_pool::of(rt);
  const neighbour& me = among.own();
  shared_buffers result{std::vector<os::mapping>(among.size()), {own ? "" : "a rank has nothing to share"}};
  std::shared_ptr<os::liveness_token> token;
  offer mine{own.get(), {}, {}};
  try {
    if (own && among.spans_processes()) {
      token = std::make_shared<os::liveness_token>();
      mine = {own.get(), rt.export_memory(own.get()), token->id};
    }
  } catch (const error& refusal) {
    mine.address = nullptr;
    result.problem = {text("rank ", me.rank, " cannot share its GPU memory: ", refusal.message()),
                      "Check that the GPU's driver allows IPC and peer access."};
  }

  // A process cannot open its own IPC handle, so ranks that are threads of one use each other's addresses.
  const std::vector<offer> offers = exchange_one(comm, among.ranks(), mine);
  const bool all_offer = std::ranges::count(offers, nullptr, &offer::address) == 0;
  for (std::size_t i = 0; i < among.size() && all_offer; ++i) try {
      const neighbour& peer = among.members[i];
      if (peer.process != me.process) pool.add_importer(own, offers[i].token);
      if (result.problem) continue;
      if (peer.process == me.process && peer.gpu.bus != me.gpu.bus)
        rt.enable_access(rt.device_at(peer.gpu.bus.data()).value_or(-1));
      result.buffers[i] =
          peer.process != me.process ? pool.import(offers[i].handle, token) : pool.share(offers[i].address);
      if (!result.buffers[i]) fail(errc::device, "that rank has given it up");
    } catch (const error& refusal) {
      result.problem = {cannot_use(me.rank, among.members[i].rank, refusal.message()), show_all_gpus};
    }
  result.problem = agree_on_problem(comm, among.ranks(), result.problem);
  if (result.problem) result.buffers.clear();
  return result;
}

}  // namespace rondo::detail::gpu
