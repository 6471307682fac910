// Calls on arrays in Fortran order. Ranks notice if their orders differ, at no cost to calls on arrays in C order.
//
// The library compares a call's length and element type between ranks, and knows nothing of shapes. So a call on an
// array in Fortran order comes after a marker: an empty call whose element size stands for that order. A rank with
// another order makes another marker or none, and the library reports a mismatch before the data is accepted.
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "call_kinds.hpp"
#include "calls.hpp"

namespace rondo_python {
namespace {

// rondo/_errors.py recognizes these sizes in an error's text, and puts words in their place.
rondo_c::buffer marker_buffer(array_order order) {
  constexpr std::uint64_t range = 1'000'000'000'000;
  return {.data = nullptr, .count = 0, .type = RONDO_BYTE, .element_size = (4444 * range) + (order % range)};
}

// It is an uneven call, which a batch never fuses and so never moves behind a later call. `position` is the number of
// collectives before it in its batch, since fusing the other calls hides which of them the marker belongs to.
rondo_c::call_args collective_marker(array_order order, std::size_t position,
                                     std::span<const std::uint64_t> zero_for_each_rank) {
  const rondo_c::buffer nothing = marker_buffer(mix(mix(0, order), position));
  return {.kind = call_kind::gatherv, .in = nothing, .out = nothing, .counts = zero_for_each_rank};
}

rondo_c::call_args send_marker(array_order order, const rondo_c::call_args& message) {
  return {.kind = call_kind::send, .in = marker_buffer(order), .root = message.root, .tag = message.tag};
}

rondo_c::call_args recv_marker(array_order order, const rondo_c::call_args& message) {
  return {.kind = call_kind::recv, .out = marker_buffer(order), .from = message.from, .tag = message.tag};
}

}  // namespace

// Shares are always blocks of the elements in C order.
void calls::settle_orders(const rondo_c::call_args& args, operands& held, nb::handle in, const array& output) const {
  const bool writes = output.held && is_written(args, comm_->rank);
  if (has_shares(args.kind)) {
    if (writes && output.order != c_order)
      throw argument_error{
          "out is in Fortran order, where a share is not one block of memory; leave it out, pass an array in C order, "
          "or pass out.T to make the shares its columns"};
    if (held.in.order == c_order || !is_read(args, comm_->rank)) return;
    if (batch_ || held.in.gpu)
      throw argument_error{
          "data is in Fortran order, and shares need C order. It is not copied in a batch or on a GPU; pass a copy, as "
          "numpy.ascontiguousarray or .contiguous() makes"};
    held.in.hold_copy_in_c_order(in);
  } else if (is_message(args.kind)) {
    if (args.kind == call_kind::sendrecv && stream_ && !batch_)
      throw argument_error{"a sendrecv on a stream takes arrays in Fortran order only in a batch"};
    const bool open_ended =
        args.kind == call_kind::recv_up_to || args.from == RONDO_ANY_RANK || args.tag == RONDO_ANY_TAG;
    if (open_ended && output.order != c_order)
      throw argument_error{
          "an array in Fortran order takes only a message of its own shape, from a named source and tag; probe for "
          "those"};
    held.sent_order = held.in.order;
    held.received_order = output.order;
  } else {
    if (writes && held.in.held && held.in.order != output.order)
      throw argument_error{
          "data or out is in Fortran order, so both must be, with the same shape; make out with numpy.empty_like"};
    held.sent_order = held.in.held ? held.in.order : output.order;
  }
}

// It runs without the GIL. The requests of async markers go into `started`.
rondo_status calls::issue_with_markers(rondo_communicator* target, const rondo_c::call_args& args, const operands& held,
                                       const rondo_mode& mode, pending_call& started) const {
  // If a sendrecv waited for its markers before it sent its data, it could wait for a peer that receives first.
  const bool async = mode.request != nullptr || (args.kind == call_kind::sendrecv && blocks());
  bool marked = false;
  const auto mark = [&](const rondo_c::call_args& marker) {
    rondo_request* pending = nullptr;
    const rondo_mode how{.timeout = mode.timeout, .request = async ? &pending : nullptr, .batch = mode.batch};
    const rondo_status status = rondo_c::issue(target, marker, &how);
    if (pending != nullptr) started.markers.emplace_back(pending, rondo_request_destroy);
    marked = marked || status == RONDO_OK;
    return status;
  };
  if (!is_message(args.kind)) {
    const std::vector<std::uint64_t> zeros(static_cast<std::size_t>(comm_->size));
    if (const rondo_status status = mark(collective_marker(held.sent_order, batched_collectives_, zeros)))
      return status;
    const rondo_status status = rondo_c::issue(target, args, &mode);

    // A refused call's marker stays in its batch. One that matches no order keeps it from applying to the next call.
    if (status == RONDO_INVALID_ARGUMENT && batch_) mark(collective_marker(c_order, batched_collectives_, zeros));
    return status;
  }

  rondo_status status = held.sent_order != c_order ? mark(send_marker(held.sent_order, args)) : RONDO_OK;
  if (status == RONDO_OK && held.received_order != c_order) status = mark(recv_marker(held.received_order, args));
  if (status == RONDO_OK) status = rondo_c::issue(target, args, &mode);

  // A marker without its message would apply to the next message with that tag.
  if (status == RONDO_INVALID_ARGUMENT && marked) {
    const std::string reason = rondo_last_error();
    rondo_abort(target, ("a message in Fortran order was refused after it had been announced: " + reason).c_str());
  }
  return mode.request != nullptr ? status : started.wait_for_markers(status);
}

}  // namespace rondo_python
