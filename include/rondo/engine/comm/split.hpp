// Dividing a communicator. The parts share the job's control thread and connections, and get windows of their own.
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/engine/comm/comm_impl.hpp>
#include <tuple>
#include <vector>

namespace rondo::detail {

struct split_entry {
  int color, key, rank;
  std::uint32_t serial;  // which the rank uses for no other split
};

// Null for `no_color`. `attach` gets the part and the whole, while no rank has gone on.
[[gnu::cold]] std::unique_ptr<comm_impl> split(std::same_as<comm_impl> auto& whole, int color, int key,
                                               std::source_location where, auto attach) {
  const call_header made{.kind = collective::split};
  whole.drain_async();
  if (color < 0 && color != no_color)
    whole.refuse(made, where, "a color cannot be negative; to leave this rank out, pass rondo::no_color");
  std::unique_ptr<comm_impl> part;
  whole.perform(made, where, 0, [&] {
    const split_entry mine{color, key, whole.rank(), ++whole.job()->splits};
    std::vector<split_entry> all(static_cast<std::size_t>(whole.size()));
    whole.template dispatch<collective::allgather>({.kind = collective::allgather,
                                                    .in = reinterpret_cast<const std::byte*>(&mine),
                                                    .out = reinterpret_cast<std::byte*>(all.data()),
                                                    .count = sizeof mine});
    if (color != no_color) {
      std::erase_if(all, [&](const split_entry& b) { return b.color != color; });
      std::ranges::sort(all, {}, [](const split_entry& b) { return std::tuple{b.key, b.rank}; });
      std::vector<int> members(all.size());
      std::ranges::transform(all, members.begin(),
                             [&](const split_entry& b) { return whole.members()->in_job(b.rank); });
      const std::uint64_t id = (static_cast<std::uint64_t>(members[0]) << 32) | all[0].serial;
      const auto rank = static_cast<int>(std::ranges::find(all, whole.rank(), &split_entry::rank) - all.begin());
      part = std::make_unique<comm_impl>(
          whole.job(), std::make_shared<comm_state>(whole.job()->roster(), id, std::move(members), rank));
      part->parent = {*part->members(), *whole.members()};
      part->set_up(*whole.members());
      part->with_wait_options({.timeout = whole.job()->config.timeout, .caller = whole.members().get()},
                              [&] { attach(*part, &whole); });
    }
    // Afterwards, a member that does not know the new communicator has left it.
    whole.template dispatch<collective::barrier>({});
  });
  return part;
}

}  // namespace rondo::detail
