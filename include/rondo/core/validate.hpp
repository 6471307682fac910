// Turns a collective's arguments into the header that ranks must agree on and the buffers that the engine works on, or
// finds what is wrong with them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <rondo/core/user_arguments.hpp>
#include <utility>

namespace rondo::detail {

// What this rank's buffers must hold, in elements.
struct expected_counts {
  std::uint64_t in = 0, out = 0;
  std::uint64_t before_mine = 0;  // the elements before this rank's share, in a buffer that holds all shares
  arg_error found{};
};

[[gnu::always_inline]] inline expected_counts even_counts(const collective_traits& traits, std::uint64_t share,
                                                          std::size_t rank, std::size_t size) {
  std::uint64_t all = 0;
  if (__builtin_mul_overflow(share, size, &all)) return {.found = {"the size of # shares of # overflows", size, share}};
  return {traits.all_in ? all : share, traits.all_out ? all : share, rank * share};
}

inline expected_counts uneven_counts(const collective_traits& traits, const share_list& in, const share_list& out,
                                     std::size_t rank, std::size_t size) {
  for (const share_list* list : {&in, &out}) {
    if (list->ranks() != size) return {.found = {"there are # counts for # ranks", list->ranks(), size}};
    if (list->found) return {.found = list->found};
  }
  if (in.length(rank) != out.length(rank))
    return {.found = {"it sends itself # elements but expects #", in.length(rank), out.length(rank)}};
  return {traits.all_in ? in.starts.back() : in.length(rank), traits.all_out ? out.starts.back() : out.length(rank),
          in.starts[rank]};
}

// Checks a call on shares. The buffers may overlap only in place, where the smaller one is this rank's share of the
// larger.
[[gnu::always_inline]] inline arg_error find_arg_error(const collective_traits& traits, buffer_view in, buffer_view out,
                                                       const expected_counts& needed, bool at_root) {
  if (needed.found) return needed.found;
  if (traits.reads(at_root) && in.count != needed.in)
    return {"the input has # elements but must have #", in.count, needed.in};
  if (traits.writes(at_root) && out.count != needed.out)
    return {"the output has # elements but must have #", out.count, needed.out};
  if (const arg_error found = traits.reads(at_root) ? find_arg_error(in) : arg_error{}) return found;
  if (const arg_error found = traits.writes(at_root) ? find_arg_error(out) : arg_error{}) return found;
  const std::uint64_t offset = traits.all_in == traits.all_out ? 0 : needed.before_mine * in.element_size;
  const bool in_place = (traits.all_in ? distance(in, out) : distance(out, in)) == offset;
  return traits.reads(at_root) && traits.writes(at_root) && !in_place && overlap(in, out) ? partial_overlap
                                                                                          : arg_error{};
}

// Checks a call with displacements, whose buffer of shares may have any length that holds them.
inline arg_error find_arg_error(const collective_traits& traits, buffer_view in, const share_list& in_list,
                                buffer_view out, const share_list& out_list, const expected_counts& needed,
                                std::size_t rank) {
  if (needed.found) return needed.found;
  if (!(traits.all_in && in_list.is_displaced()) && in.count != needed.in)
    return {"the input has # elements but must have #", in.count, needed.in};
  if (!(traits.all_out && out_list.is_displaced()) && out.count != needed.out)
    return {"the output has # elements but must have #", out.count, needed.out};
  displaced_share_check check;
  for (const arg_error found :
       {find_arg_error(in), find_arg_error(out), check.add(in, traits.all_in ? &in_list : nullptr, rank, false),
        check.add(out, traits.all_out ? &out_list : nullptr, rank, true)})
    if (found) return found;
  return check.find_overlap(rank, in.data == out.data);
}

inline arg_error validate_uneven(call_header& header, coll_args& buffers, buffer_view in, buffer_view out,
                                 uneven_shares& shares, std::size_t rank, std::size_t size) {
  const collective_traits& traits = traits_of(header.kind);
  header.variant = call_variant::uneven;
  header.count = 0;
  buffers.pairwise = traits.is_pairwise();

  // Away from the root the counts are ignored, and the one buffer gives the length of this rank's share.
  if (traits.root != root_role::none && !std::cmp_equal(rank, header.root)) {
    buffers.count = in.count * in.element_size;
    return find_arg_error(in);
  }

  const bool has_two_lists = traits.all_in && traits.all_out;
  const share_list& out_list = has_two_lists ? shares.out : shares.in;
  if (!buffers.pairwise) header.count = shares.in.starts.back();
  const expected_counts needed = uneven_counts(traits, shares.in, out_list, rank, size);
  if (shares.in.is_displaced() || out_list.is_displaced()) {
    if (const arg_error found = find_arg_error(traits, in, shares.in, out, out_list, needed, rank)) return found;
  } else if (const arg_error found = find_arg_error(traits, in, out, needed, true)) {
    return found;
  } else if (has_two_lists && overlap(in, out) && shares.in.starts != out_list.starts) {
    return {"alltoallv in place needs the same counts for input and output"};
  }
  if (const arg_error found = find_arg_error({&header, shares.in.starts.back(), in.type, in.element_size}))
    return found;

  if (!buffers.pairwise) header.digest = shares.in.digest;
  const std::size_t unit = in.element_size / buffers.element_size;
  for (std::vector<std::size_t>* list :
       {&shares.in.starts, &shares.in.offsets, &shares.out.starts, &shares.out.offsets})
    for (std::size_t& element : *list) element *= unit;
  buffers.count = std::max(shares.in.longest, out_list.longest) * unit;
  buffers.in_starts = shares.in.starts.data();
  buffers.out_starts = out_list.starts.data();
  if (shares.in.is_displaced()) buffers.in_offsets = shares.in.offsets.data();
  if (out_list.is_displaced()) buffers.out_offsets = out_list.offsets.data();
  return {};
}

inline arg_error validate_compressed(call_header& header, coll_args& buffers, const arguments& args) {
  const compression& wanted = *args.compressed;
  if (wanted.codec > codec::int8) return {"the codec must be none, bfloat16 or int8"};
  if (wanted.codec != codec::none)
    header.mark(wanted.codec == codec::int8 ? call_variant::as_int8 : call_variant::as_bfloat16);
  if (header.kind != collective::allreduce) return {"an accumulator keeps its bits, so it cannot be compressed"};
  if (header.type != datatype::float32) return {"a compressed call takes float32 elements"};
  if (header.op != opcode::sum && header.op != opcode::avg) return {"a compressed call takes sum or avg"};
  if (const arg_error found = find_arg_error(args.in, args.out)) return found;
  buffers.codec = wanted.codec;
  buffers.averages = header.op == opcode::avg;
  if (!wanted.residual) return {};
  const buffer_view residual = wanted.residual_view();
  if (residual.count != args.in.count)
    return {"the residual has # elements but the input has #", residual.count, args.in.count};
  if (overlap(residual, args.in) || overlap(residual, args.out)) return {"the residual needs a buffer of its own"};
  buffers.residual = wanted.residual->data();
  return find_arg_error(residual);
}

// The buffer that gives the call's element type. Only a scatter's root uses its input, and the others may pass
// anything.
[[gnu::always_inline]] inline const buffer_view& used_input(collective kind, const arguments& args, int rank) {
  return kind == collective::scatter && rank != args.root ? args.out : args.in;
}

// The next three are inlined into the user's call, where the collective and the types are constants and most of the
// work falls away. They return separate objects, so that the header can stay in registers.
[[gnu::always_inline]] inline call_header make_header(collective kind, const arguments& args, int rank, int size) {
  const collective_traits& traits = traits_of(kind);
  const buffer_view& typed = used_input(kind, args, rank);
  return {.kind = kind,
          .type = traits.reduces && args.op == opcode::custom ? datatype::opaque : typed.type,
          .op = args.op,
          .root = args.root,
          .element_size = typed.element_size,
          .count = !traits.all_in    ? args.in.count
                   : !traits.all_out ? args.out.count
                                     : args.in.count / static_cast<std::size_t>(size),
          .digest = args.parts != nullptr ? args.parts->total : 0,
          .types = typed.layout.value | args.callable.value};
}

[[gnu::always_inline]] inline coll_args make_args(const call_header& header, const arguments& args, int rank) {
  const collective_traits& traits = traits_of(header.kind);
  return {.kind = header.kind,
          .root = header.root,
          .in = traits.reads(rank == header.root) ? args.in.bytes() : nullptr,
          .out = traits.writes(rank == header.root) ? args.out.bytes() : nullptr,
          .count = traits.reduces ? header.count : header.count * header.element_size,
          .element_size = traits.reduces ? header.element_size : 1,
          .fold = args.fold,
          .parts = args.parts};
}

// For a call with counts, it also fills in the parts of `header` and `buffers` that depend on them.
[[gnu::always_inline]] inline arg_error validate(call_header& header, coll_args& buffers, const arguments& args,
                                                 int rank, int size) {
  const collective_traits& traits = traits_of(header.kind);
  const buffer_view& in = used_input(header.kind, args, rank);
  const buffer_view& out = traits.writes(rank == header.root) ? args.out : args.in;
  const auto me = static_cast<std::size_t>(rank);
  const auto ranks = static_cast<std::size_t>(size);
  if (header.kind == collective::barrier) return {};
  if (args.found) return args.found;
  if (traits.root != root_role::none && (header.root < 0 || header.root >= size))
    return {"the root must be a rank from 0 to #", ranks - 1};
  if (in.type != out.type || in.element_size != out.element_size)
    return {"input and output must have the same element type"};
  if (traits.reduces && args.fold.kernel == nullptr) return {"that operator is not defined for that element type"};
  if (args.compressed != nullptr) return validate_compressed(header, buffers, args);
  if (args.shares != nullptr) return validate_uneven(header, buffers, in, out, *args.shares, me, ranks);
  if (!traits.has_shares()) return traits.writes(rank == header.root) ? find_arg_error(in, out) : find_arg_error(in);
  if (traits.all_in && traits.all_out && in.count % ranks != 0)
    return {"the input's # elements do not divide among # ranks", in.count, ranks};
  return find_arg_error(traits, in, out, even_counts(traits, header.count, me, ranks), rank == header.root);
}

}  // namespace rondo::detail
