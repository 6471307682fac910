// Each collective as one rank's `peer_pattern`, which the two-shot kernel runs. Here p is any other rank.
//
//                      scatter to p         fold               gather from p
//   allreduce          slice p              all, to all        slice p
//   reduce             slice p              all, to the root   slice p, at the root
//   broadcast          slice p, at root     the root, to all   slice p               if it is long
//   reduce_scatter     share p              all
//   scan, exscan       all, to later ranks  the earlier
//   the rest           what is p's                             what is p's
//
// The first three take two steps, and the others one. alltoallv has no pattern, because all ranks must run the same
// number of steps, and none knows the longest share.
#pragma once

#include <cstddef>
#include <rondo/core/coll_args.hpp>
#include <rondo/device/gpu/kernel_args.hpp>

namespace rondo::detail::gpu {

inline byte_range range_of(chunk elements, std::size_t element_size) {
  return {elements.data, elements.data != nullptr ? elements.count * element_size : 0};
}

// Rank p folds slice p of the vector, and passes the result on.
inline peer_pattern sliced_pattern(const coll_args& args, std::size_t slice_bytes, int me, int size) {
  const bool to_root = args.kind == collective::reduce;
  const bool from_root = args.kind == collective::broadcast;
  const auto gets_result = [&](int rank) { return from_root ? rank != args.root : !to_root || rank == args.root; };
  const auto slice = [&](const std::byte* vector, int p) {
    const chunk whole{const_cast<std::byte*>(vector), args.bytes()};
    return whole.part(static_cast<std::size_t>(p) * slice_bytes, slice_bytes, 1);
  };
  peer_pattern pattern{};
  for (int p = 0; p < size; ++p) {
    pattern.scatter.at[p] = range_of(slice(args.in, p), 1);
    if (p != me && gets_result(me)) pattern.gather.at[p] = range_of(slice(args.out, p), 1);
    if (p != me && gets_result(p)) pattern.readers |= 1U << p;
  }
  const chunk own = slice(gets_result(me) ? args.out : nullptr, me);
  pattern.result = {own.data, own.count};
  pattern.first_source = from_root ? static_cast<unsigned>(args.root) : 0;
  pattern.sources = from_root ? 1 : static_cast<unsigned>(size);
  pattern.two_steps = true;
  return pattern;
}

// Each rank sends its data straight to those that need it, who fold it if the call reduces.
inline peer_pattern one_step_pattern(const coll_args& args, int me, int size) {
  const collective_traits& traits = traits_of(args.kind);
  const int skipped = args.kind == collective::exscan ? 1 : 0;
  const bool scans = traits.reduces && !traits.has_shares();
  const auto sends = [&](int from, int to) {
    if (args.kind == collective::broadcast && to == args.root) return false;
    if (traits.root != root_role::none) return (traits.root == root_role::from ? from : to) == args.root;
    return !scans || from + skipped <= to;
  };
  peer_pattern pattern{};
  for (int p = 0; p < size; ++p) {
    if (sends(me, p)) pattern.scatter.at[p] = range_of(args.input(traits.all_in ? p : me), args.element_size);
    if (sends(p, me) && traits.reduces) ++pattern.sources;
    if (sends(p, me) && !traits.reduces) pattern.gather.at[p] = range_of(args.output(traits.all_out ? p : me), 1);
  }
  if (pattern.sources != 0) pattern.result = range_of(args.output(me), args.element_size);
  return pattern;
}

}  // namespace rondo::detail::gpu
