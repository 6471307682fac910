// Finds out from the ranks' CPU affinity masks whether they oversubscribe their cores.
#pragma once

#include <algorithm>
#include <bit>
#include <rondo/wire/peer_table.hpp>
#include <string>
#include <string_view>

namespace rondo::detail {

// The ranks that compete with this one for cores, itself included, and the cores that they have between them.
struct core_contention {
  int ranks = 1, cores = 1;

  [[nodiscard]] bool oversubscribed() const { return ranks > cores; }
};

// Counts the ranks whose affinity masks overlap that of `own_rank`. It compares kernels and not hosts, because
// containers on one machine are different hosts but share its cores.
[[gnu::cold]] inline core_contention measure_core_contention(const wire::peer_table& ranks, int own_rank) {
  const auto kernel = [&](int rank) {
    const std::string_view network = ranks[rank].contact.network;
    return network.substr(0, network.find('/'));
  };
  const std::string& own = ranks[own_rank].affinity;
  if (own.empty()) return {};
  core_contention found{.ranks = 0, .cores = 0};
  std::string shared;
  for (int rank = 0; rank < ranks.size(); ++rank) {
    const std::string& other = ranks[rank].affinity;
    bool overlap = false;
    for (std::size_t i = 0; i < std::min(own.size(), other.size()); ++i) overlap |= (own[i] & other[i]) != 0;
    if (!overlap || kernel(rank) != kernel(own_rank)) continue;
    ++found.ranks;
    shared.resize(std::max(shared.size(), other.size()));
    for (std::size_t i = 0; i < other.size(); ++i) shared[i] = static_cast<char>(shared[i] | other[i]);
  }
  for (const char bits : shared) found.cores += std::popcount(static_cast<unsigned char>(bits));
  return found;
}

}  // namespace rondo::detail
