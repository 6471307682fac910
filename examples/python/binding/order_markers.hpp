// Makes ranks notice that their arrays differ in order, at no cost to calls on arrays in C order.
//
// The library compares a call's length and element type between ranks, and knows nothing of shapes. So a call on an
// array in Fortran order comes after a marker: an empty call whose element size stands for that order. A rank with
// another order makes another marker or none, and the library reports a mismatch before the data is accepted.
#pragma once

#include <call.hpp>
#include <cstdint>
#include <span>

#include "array_order.hpp"

namespace rondo_python {

// rondo/_errors.py recognizes these sizes in an error's text, and puts words in their place.
inline rondo_c::buffer marker_buffer(array_order order) {
  constexpr std::uint64_t range = 1'000'000'000'000;
  return {.data = nullptr, .count = 0, .type = RONDO_BYTE, .element_size = (4444 * range) + (order % range)};
}

// It is an uneven call, which a batch never fuses and so never moves behind a later call. `position` is the number of
// collectives before it in its batch, since fusing the other calls hides which of them the marker belongs to.
inline rondo_c::call_args collective_marker(array_order order, std::size_t position,
                                            std::span<const std::uint64_t> zero_for_each_rank) {
  const rondo_c::buffer nothing = marker_buffer(mix(order, position));
  return {.kind = rondo_c::call_kind::gatherv, .in = nothing, .out = nothing, .counts = zero_for_each_rank};
}

inline rondo_c::call_args send_marker(array_order order, const rondo_c::call_args& message) {
  return {.kind = rondo_c::call_kind::send, .in = marker_buffer(order), .root = message.root, .tag = message.tag};
}

inline rondo_c::call_args recv_marker(array_order order, const rondo_c::call_args& message) {
  return {.kind = rondo_c::call_kind::recv, .out = marker_buffer(order), .from = message.from, .tag = message.tag};
}

}  // namespace rondo_python
