// Every algorithm of every collective, and placements to try them on.
#pragma once

#include <rondo/schedule/catalogue.hpp>
#include <string>
#include <utility>
#include <vector>

namespace test {

struct listed_algorithm {
  rondo::detail::collective kind;
  const rondo::detail::schedule_algorithm* how;

  [[nodiscard]] std::string name() const { return rondo::detail::text(name_of(how->name), " ", traits_of(kind).name); }
};

inline std::vector<listed_algorithm> every_algorithm() {
  using namespace rondo::detail;
  std::vector<listed_algorithm> all{{collective::barrier, schedules_for<collective::barrier>.data()}};
  const auto add = [&]<collective Kind>() {
    for (const schedule_algorithm& c : schedules_for<Kind>) all.push_back({Kind, &c});
  };
  constexpr auto first = static_cast<std::size_t>(collective::broadcast);
  [&]<std::size_t... I>(std::index_sequence<I...>) {
    (add.template operator()<static_cast<collective>(first + I)>(), ...);
  }(std::make_index_sequence<static_cast<std::size_t>(collective::alltoall) + 1 - first>{});
  return all;
}

inline rondo::detail::placement hosts_of(int ranks, int each, bool round_robin = false) {
  std::vector<int> hosts(static_cast<std::size_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank)
    hosts[static_cast<std::size_t>(rank)] = round_robin ? rank % ((ranks + each - 1) / each) : rank / each;
  return rondo::detail::placement{hosts};
}

}  // namespace test
