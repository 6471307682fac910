// The algorithms' names, and the ones that a user forces.
#pragma once

#include <array>
#include <cstdint>
#include <rondo/core/collective.hpp>
#include <rondo/util/text.hpp>
#include <string>
#include <string_view>

namespace rondo::detail {

// clang-format off
enum class algorithm : std::uint8_t {
  automatic,
  one_shot, two_shot,                       // in shared memory
  dissemination, halving_doubling, direct,  // over a transport
  binomial, chain, scatter_allgather,       // the same, for calls that have a root
};

inline constexpr std::array<std::string_view, 9> algorithm_names{
  "automatic",
  "one_shot", "two_shot",
  "dissemination", "halving_doubling", "direct",
  "binomial", "chain", "scatter_allgather"};
// clang-format on

constexpr bool needs_shared_memory(algorithm a) { return a == algorithm::one_shot || a == algorithm::two_shot; }
constexpr bool is_schedule(algorithm a) { return a >= algorithm::dissemination; }
constexpr bool is_broadcast_algorithm(algorithm a) { return a >= algorithm::binomial; }
constexpr std::string_view name_of(algorithm a) { return algorithm_names.at(static_cast<std::size_t>(a)); }

// This repeats what schedule/catalogue.hpp lists, so that settings can be checked without compiling any schedule. The
// catalogue asserts that the two agree.
constexpr bool has_algorithm(collective kind, algorithm a) {
  using enum algorithm;
  const auto is_any_of = [&](auto... names) { return a == automatic || ((a == names) || ...); };
  switch (kind) {
    case collective::barrier: return is_any_of(dissemination);
    case collective::broadcast: return is_any_of(binomial, chain, scatter_allgather);
    case collective::allreduce: return is_any_of(one_shot, two_shot, dissemination, halving_doubling, direct);
    case collective::reduce: return is_any_of(one_shot, two_shot, binomial, direct);
    case collective::gather:
    case collective::scatter: return is_any_of(binomial, direct);
    default: return kind >= collective::scan && kind <= collective::alltoall && is_any_of(dissemination, direct);
  }
}

// A user may force one of allreduce's algorithms and one of broadcast's. Each also applies to any other collective that
// has an algorithm of that name.
struct forced_algorithms {
  algorithm allreduce = algorithm::automatic;
  algorithm broadcast = algorithm::automatic;

  [[nodiscard]] bool any() const { return allreduce != algorithm::automatic || broadcast != algorithm::automatic; }

  [[nodiscard]] std::string to_string() const {
    return text("allreduce ", name_of(allreduce), ", broadcast ", name_of(broadcast));
  }
};

}  // namespace rondo::detail
