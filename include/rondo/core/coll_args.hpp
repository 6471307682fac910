// A validated collective's buffers and operator, as the algorithms see them. A share is one rank's block of a buffer.
#pragma once

#include <algorithm>
#include <cstddef>
#include <rondo/core/codec.hpp>
#include <rondo/core/collective.hpp>
#include <rondo/core/parts.hpp>
#include <rondo/core/reducer.hpp>

namespace rondo::detail {

// A run of elements. `data` is null in a buffer that this rank does not have, and an input is only ever read.
struct chunk {
  std::byte* data = nullptr;
  std::size_t count = 0;

  // Up to `max_count` elements of `size` bytes, from element `first`.
  [[nodiscard]] chunk part(std::size_t first, std::size_t max_count, std::size_t size) const {
    first = std::min(first, count);
    return {data == nullptr ? nullptr : data + (first * size), std::min(max_count, count - first)};
  }
};

struct copy_args {
  std::byte* to;
  const std::byte* from;
  std::size_t bytes;
};

struct cached_plan;

// In a call that does not reduce, an element is one byte.
struct coll_args {
  collective kind = collective::barrier;
  int root = 0;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  std::size_t count = 0;  // the elements of the vector, or of the longest share
  std::size_t element_size = 1;
  reducer fold{.kernel = nullptr, .callable = nullptr, .partial_size = 1};

  // On a rank that has counts for the call: their running totals, from 0. Otherwise null.
  const std::size_t* in_starts = nullptr;
  const std::size_t* out_starts = nullptr;

  // The element at which each share starts, if the shares are displaced. Otherwise null.
  const std::size_t* in_offsets = nullptr;
  const std::size_t* out_offsets = nullptr;

  // Whether only a share's sender and receiver know its length, as in alltoallv, gatherv and scatterv.
  bool pairwise = false;

  bool averages = false;  // the next three are for a compressed call
  rondo::codec codec = codec::none;
  float* residual = nullptr;  // for error feedback

  const held_parts* parts = nullptr;  // in a call on numbered parts
  cached_plan* kept_plan = nullptr;   // where a call of a prepared batch keeps its plan

  [[nodiscard]] std::size_t bytes() const { return count * element_size; }

  // The bytes of the vector, or of all shares together.
  [[nodiscard, gnu::always_inline]] std::size_t all_bytes(int ranks) const {
    const auto size = static_cast<std::size_t>(ranks);
    if (in_starts != nullptr) return std::max(in_starts[size], out_starts[size]) * element_size;
    return traits_of(kind).has_shares() && !pairwise ? bytes() * size : bytes();
  }

  [[nodiscard]] bool is_displaced() const { return in_offsets != nullptr || out_offsets != nullptr; }

  // A rank's share, or the whole of a buffer that holds only one.
  [[nodiscard]] chunk input(int rank) const {
    return share(const_cast<std::byte*>(in), in_starts, in_offsets, traits_of(kind).all_in, rank);
  }
  [[nodiscard]] chunk output(int rank) const {
    return share(out, out_starts, out_offsets, traits_of(kind).all_out, rank);
  }

  // The same call on some elements of a whole vector.
  [[nodiscard]] coll_args part(std::size_t first, std::size_t max_count) const {
    const chunk result = chunk{out, count}.part(first, max_count, element_size);
    coll_args result_args = *this;
    result_args.in = chunk{const_cast<std::byte*>(in), count}.part(first, max_count, element_size).data;
    result_args.out = result.data;
    result_args.count = result.count;
    return result_args;
  }

 private:
  [[nodiscard]] chunk share(std::byte* buffer, const std::size_t* starts, const std::size_t* offsets, bool holds_all,
                            int of_rank) const {
    const auto rank = static_cast<std::size_t>(of_rank);
    const std::size_t first = starts == nullptr ? rank * count : offsets != nullptr ? offsets[rank] : starts[rank];
    return {holds_all && buffer != nullptr ? buffer + (first * element_size) : buffer,
            starts != nullptr ? starts[rank + 1] - starts[rank] : count};
  }
};

}  // namespace rondo::detail
