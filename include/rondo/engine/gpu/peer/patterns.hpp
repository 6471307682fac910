// Each collective as a rank's part in the two-shot kernel.
//
//                      scatter to p         fold               gather from p
//   allreduce          slice p              all, to all        slice p
//   reduce             slice p              all, to the root   slice p, at the root
//   broadcast          slice p, at root     the root, to all   slice p               if it is long
//   reduce_scatter     share p              all
//   scan, exscan       all, to later ranks  the earlier
//   the rest           what is p's                             what is p's
#pragma once

#include <algorithm>
#include <cstdint>
#include <rondo/core/alignment.hpp>
#include <rondo/core/coll_args.hpp>
#include <rondo/device/gpu/peer_kernels.hpp>

namespace rondo::detail::gpu {

struct voyage {
  peer_pattern plan{};
  std::size_t longest = 0;  // stretch, on any rank
};

inline byte_range range_of(chunk p, std::size_t element_size) {
  return {p.data, p.data != nullptr ? p.count * element_size : 0};
}

// Rank p folds slice p, and passes it on.
inline voyage in_slices(const coll_args& task, std::size_t slice_bytes, int me, int size) {
  const bool rooted = task.kind == collective::reduce;
  const bool broadcasts = task.kind == collective::broadcast;
  const bool gathers = broadcasts ? me != task.root : !rooted || me == task.root;
  voyage v{.longest = slice_bytes};
  const auto slice = [&](const std::byte* all, int p) {
    return chunk{const_cast<std::byte*>(all), task.bytes()}.part(static_cast<std::size_t>(p) * v.longest, v.longest, 1);
  };
  for (int p = 0; p < size; ++p) {
    v.plan.scatter.at[p] = range_of(slice(task.in, p), 1);
    if (p != me && gathers) v.plan.gather.at[p] = range_of(slice(task.out, p), 1);
    if (p != me && (broadcasts ? p != task.root : !rooted || p == task.root)) v.plan.readers |= 1U << p;
  }
  const chunk mine = slice(gathers ? task.out : nullptr, me);
  v.plan.result = {mine.data, mine.count};
  v.plan.first_source = broadcasts ? static_cast<unsigned>(task.root) : 0;
  v.plan.sources = broadcasts ? 1 : static_cast<unsigned>(size);
  v.plan.two_steps = true;
  return v;
}

inline voyage in_one_step(const coll_args& task, int me, int size) {
  const collective_traits& is = traits_of(task.kind);
  const int skipped = task.kind == collective::exscan ? 1 : 0;
  const bool scans = is.reduces && !is.has_shares();
  const auto sends = [&](int from, int to) {
    if (task.kind == collective::broadcast && to == task.root) return false;
    if (is.root != root_role::none) return (is.root == root_role::from ? from : to) == task.root;
    return !scans || from + skipped <= to;
  };
  voyage v{.longest = task.bytes()};
  for (int p = 0; p < size; ++p) {
    if (sends(me, p)) v.plan.scatter.at[p] = range_of(task.input(is.all_in ? p : me), task.element_size);
    if (sends(p, me) && is.reduces) ++v.plan.sources;
    if (sends(p, me) && !is.reduces) v.plan.gather.at[p] = range_of(task.output(is.all_out ? p : me), 1);
  }
  if (v.plan.sources != 0) v.plan.result = range_of(task.output(me), task.element_size);
  return v;
}

}  // namespace rondo::detail::gpu
