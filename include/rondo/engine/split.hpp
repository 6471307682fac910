// Dividing a communicator. The parts share the job's control thread and connections, and get windows of their own.
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/engine/session.hpp>
#include <tuple>
#include <vector>

namespace rondo::detail {

struct ballot {
  int color, key, rank;
  std::uint32_t serial;  // which the rank uses for no other split
};

// Null for `no_color`. `attach` gets the part and the whole, while no rank has gone on.
[[gnu::cold]] std::unique_ptr<session> split(std::same_as<session> auto& whole, int color, int key,
                                             std::source_location where, auto attach) {
  const call made{.kind = collective::split};
  whole.take_turn();
  if (color < 0 && color != no_color)
    whole.refuse(made, where, "a color cannot be negative; to leave this rank out, pass rondo::no_color");
  std::unique_ptr<session> part;
  whole.perform(made, where, 0, [&] {
    const ballot mine{color, key, whole.rank(), ++whole.job()->splits};
    std::vector<ballot> all(static_cast<std::size_t>(whole.size()));
    whole.template dispatch<collective::allgather>({.kind = collective::allgather,
                                                    .in = reinterpret_cast<const std::byte*>(&mine),
                                                    .out = reinterpret_cast<std::byte*>(all.data()),
                                                    .count = sizeof mine});
    if (color != no_color) {
      std::erase_if(all, [&](const ballot& b) { return b.color != color; });
      std::ranges::sort(all, {}, [](const ballot& b) { return std::tuple{b.key, b.rank}; });
      std::vector<int> members(all.size());
      std::ranges::transform(all, members.begin(), [&](const ballot& b) { return whole.members()->in_job(b.rank); });
      const std::uint64_t id = (static_cast<std::uint64_t>(members[0]) << 32) | all[0].serial;
      const auto rank = static_cast<int>(std::ranges::find(all, whole.rank(), &ballot::rank) - all.begin());
      part = std::make_unique<session>(whole.job(),
                                       std::make_shared<group>(whole.job()->roster(), id, std::move(members), rank));
      part->descent = {*part->members(), *whole.members()};
      part->set_up(*whole.members());
      part->on_terms({.timeout = whole.job()->chosen.timeout, .caller = whole.members().get()},
                     [&] { attach(*part, &whole); });
    }
    // Afterwards, a member that does not know the new communicator has left it.
    whole.template dispatch<collective::barrier>({});
  });
  return part;
}

}  // namespace rondo::detail
