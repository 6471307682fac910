// Splits a communicator. The children share the job's control thread and connections, and get shared memory of their
// own.
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/engine/comm/islands.hpp>
#include <tuple>
#include <vector>

namespace rondo::detail {

// What each rank contributes to the allgather behind a split.
struct split_entry {
  int color, key, rank;
  std::uint32_t serial;  // the rank uses it for no other split
};

// The ranks of `own`'s color, in their new order. The id joins the first member's rank in the job and its serial
// number.
inline std::shared_ptr<comm_state> state_of_child(const comm_impl& parent, std::vector<split_entry> entries,
                                                  const split_entry& own) {
  std::erase_if(entries, [&](const split_entry& entry) { return entry.color != own.color; });
  std::ranges::sort(entries, {}, [](const split_entry& entry) { return std::tuple{entry.key, entry.rank}; });
  std::vector<int> job_ranks;
  job_ranks.reserve(entries.size());
  for (const split_entry& entry : entries) job_ranks.push_back(parent.state()->in_job(entry.rank));
  const std::uint64_t id = (static_cast<std::uint64_t>(job_ranks[0]) << 32) | entries[0].serial;
  const auto rank = static_cast<int>(std::ranges::find(entries, own.rank, &split_entry::rank) - entries.begin());
  return std::make_shared<comm_state>(parent.job()->peers(), id, std::move(job_ranks), rank);
}

// Returns null for `no_color`.
inline std::unique_ptr<comm_impl> split_comm(comm_impl& parent, int color, int key, std::source_location where) {
  const call_header header{.kind = collective::split};
  parent.drain_async();
  if (color < 0 && color != no_color)
    parent.refuse(header, where, "a color cannot be negative; to leave this rank out, pass rondo::no_color");
  std::unique_ptr<comm_impl> child;
  parent.perform(header, where, 0, [&] {
    const split_entry own{color, key, parent.rank(), ++parent.job()->splits};
    std::vector<split_entry> entries = parent.allgather_struct(own);
    if (color != no_color) {
      child = std::make_unique<comm_impl>(parent.job(), state_of_child(parent, std::move(entries), own));
      child->parent = {*child->state(), *parent.state()};
      child->set_up(*parent.state());
      child->with_wait_options({.timeout = parent.job()->config.timeout, .caller = parent.state().get()},
                               [&] { set_up_device(*child, parent); });
    }
    // After this barrier every member has made the child, so a member that does not know its id must have left it.
    parent.dispatch_internal<collective::barrier>({});
  });
  return child;
}

}  // namespace rondo::detail
