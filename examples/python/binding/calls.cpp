#include "calls.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>
#include <vector>

#include "order_markers.hpp"

namespace rondo_python {
namespace {

using rondo_c::call_kind;

rondo_op op_named(nb::handle given, bool boolean) {
  constexpr std::array<std::string_view, 8> names{"sum", "prod", "min", "max", "avg", "bit_and", "bit_or", "bit_xor"};
  if (!given.is_valid()) return RONDO_SUM;
  const char* name = "";
  const auto* const found = nb::try_cast(given, name) && name != nullptr ? std::ranges::find(names, name) : names.end();
  if (found == names.end())
    throw argument_error{std::string{"op is "} + nb::repr(given).c_str() +
                         ", and must be one of 'sum', 'prod', 'min', 'max', 'avg', 'bit_and', 'bit_or' and 'bit_xor'"};
  const auto op = static_cast<rondo_op>(found - names.begin());
  return boolean && op == RONDO_SUM ? RONDO_MAX : op;  // as in NumPy, and so that 256 trues are not false
}

bool is_given(nb::handle object) { return object.is_valid() && !object.is_none(); }

// Whether the library writes to this rank's `out`.
bool is_written(const rondo_c::call_args& args, int rank) {
  if (args.kind == call_kind::broadcast) return rank != args.root;
  const bool to_root =
      args.kind == call_kind::reduce || args.kind == call_kind::gather || args.kind == call_kind::gatherv;
  return !to_root || rank == args.root;
}

// Whether the library reads this rank's `in`.
bool is_read(const rondo_c::call_args& args, int rank) {
  return (args.kind != call_kind::scatter && args.kind != call_kind::scatterv) || rank == args.root;
}

bool is_message(call_kind kind) { return kind >= call_kind::send; }
bool has_shares(call_kind kind) { return kind >= call_kind::reduce_scatter && !is_message(kind); }

// A view of a communicator for calls on GPU memory, or the status that says why there is none.
class gpu_view {
 public:
  gpu_view(rondo_communicator* world, gpu_place place, stream_choice stream) {
    rondo_communicator* made = nullptr;
    status = rondo_on_gpu(world, place.vendor, place.device, &made);
    handle.reset(made);
    if (status != RONDO_OK || !stream) return;
    status = rondo_on_stream(handle.get(), std::bit_cast<void*>(*stream), &made);
    handle.reset(made);
  }

  rondo_status status;
  owned<rondo_communicator> handle{nullptr, rondo_destroy};
};

rondo_status finish_stream(rondo_communicator* world, gpu_place place, std::uintptr_t stream) {
  const gpu_view view{world, place, stream};
  return view.status != RONDO_OK ? view.status : rondo_synchronize(view.handle.get());
}

rondo_status finish_pending_work(rondo_communicator* world, const operands& held) {
  for (const array* const each : {&held.in, &held.out})
    if (const rondo_status status = each->pending_on ? finish_stream(world, {}, *each->pending_on) : RONDO_OK)
      return status;
  return RONDO_OK;
}

}  // namespace

calls::calls(std::shared_ptr<comm_handle> comm, double timeout, bool async, bool batched, stream_choice stream)
    : comm_{std::move(comm)}, timeout_{timeout}, async_{async}, stream_{stream} {
  rondo_batch* created = nullptr;
  if (batched) check(rondo_batch_create(comm_->handle().get(), timeout, async ? 1 : 0, &created));
  batch_.reset(created);
}

void calls::describe(rondo_c::call_args& args, operands& held, nb::handle in, nb::handle out, nb::handle op) const {
  const bool one = is_given(in) && in.is(out);
  if (is_given(in)) held.in.hold(in, "data", stream_);
  if (in.is_valid() && is_given(out) && PyLong_Check(out.ptr()))
    throw argument_error{"out is a number; if you leave it out, give the later arguments by keyword"};
  if (is_given(out) && !one) held.out.hold(out, in.is_valid() ? "out" : "data", stream_);
  const array& output = one ? held.in : held.out;
  if (!output.writable && is_written(args, comm_->rank))
    throw argument_error{
        "the array for the result is read-only, or does not say that it is writable; pass a NumPy array as `out`"};
  if (held.in.held && output.held && held.in.boolean != output.boolean)
    throw argument_error{"input and output must have the same element type"};

  if (held.in.held && output.held && held.in.gpu.has_value() != output.gpu.has_value())
    throw argument_error{"input and output must be both in host memory or both on one GPU"};
  if (stream_ && (held.in.held || output.held) && !held.in.gpu && !output.gpu)
    throw argument_error{"a call on a stream takes arrays in GPU memory"};

  if (held.in.order != c_order || output.order != c_order) settle_orders(args, held, in, output);

  // A missing buffer becomes an empty one of the other buffer's type.
  args.in = held.in.held ? held.in.memory : output.memory;
  args.out = output.held ? output.memory : held.in.memory;
  if (!held.in.held) args.in.count = 0;
  if (!output.held) args.out.count = 0;
  if (args.kind != call_kind::barrier && !held.in.held && !output.held)
    throw argument_error{"it needs an array, and got None"};
  args.op = op_named(op, held.in.boolean);
}

// For a call with an array in Fortran order. Shares are always blocks of the elements in C order.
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

// A barrier has no array, and goes by its stream or by the rest of its batch.
std::optional<gpu_place> calls::gpu_of(const operands& held) const {
  if (held.in.held || held.out.held) return held.in.held ? held.in.gpu : held.out.gpu;
  return stream_ || (batch_on_gpu_ && !batched_.empty()) ? std::optional{gpu_place{}} : std::nullopt;
}

// Calls `action` with the communicator, or with its view for the arrays' GPU. It runs without the GIL.
rondo_status calls::on_target(rondo_communicator* world, call_kind kind, const operands& held, auto action) {
  const std::optional<gpu_place> gpu = gpu_of(held);
  if (!gpu) return action(world);
  const gpu_view view{world, *gpu, stream_};
  if (view.status != RONDO_OK) {
    if (is_message(kind) && !batch_) return view.status;
    const std::string_view reason = rondo_last_error();
    const std::string without_prefix{reason.substr(reason.find(' ') + 1)};
    const rondo_status refused = rondo_refuse(world, without_prefix.c_str());
    return refused == RONDO_INVALID_ARGUMENT ? view.status : refused;
  }
  if (const rondo_status status = batch_ ? RONDO_OK : finish_pending_work(world, held)) return status;
  return action(view.handle.get());
}

void calls::refuse(call_kind kind, const argument_error& reason) {
  if (is_message(kind) && !batch_) raise(RONDO_INVALID_ARGUMENT, (std::string{"rondo: "} + reason.what()).c_str());
  comm_->run([&](rondo_communicator* world) { return rondo_refuse(world, reason.what()); });
}

// `action` gets the communicator, the place for a request or null, and the call that is being started.
nb::object calls::start(std::list<operands>& buffers, auto action) {
  rondo_request* pending = nullptr;
  pending_call started{std::exchange(buffers, {})};
  try {
    comm_->run([&](rondo_communicator* world) { return action(world, async_ ? &pending : nullptr, started); });
  } catch (...) {
    if (!started.markers_ended()) comm_->adopt(std::move(started));  // destroying them would wait for the peers
    throw;
  }
  started.request.reset(pending);
  return async_ ? nb::cast(request{comm_, std::move(started)}) : nb::none();
}

nb::object calls::returning(nb::object started, nb::handle result) const {
  if (!async_ || batch_) return nb::borrow(result);
  nb::cast<request&>(started).result = nb::borrow(result);
  return started;
}

nb::object calls::make(rondo_c::call_args args, nb::handle in, nb::handle out, nb::handle op) {
  operands blocking_operands;
  std::list<operands> kept_operands(async_ || batch_ ? 1 : 0);
  operands& held = kept_operands.empty() ? blocking_operands : kept_operands.front();
  try {
    describe(args, held, in, out, op);
  } catch (const argument_error& reason) {
    refuse(args.kind, reason);
  }
  if (!batch_)
    return start(kept_operands, [&](rondo_communicator* world, rondo_request** pending, pending_call& started) {
      const rondo_mode mode{.timeout = timeout_, .request = pending, .batch = nullptr};
      return on_target(world, args.kind, held, [&](rondo_communicator* target) {
        return held.needs_markers() ? issue_with_markers(target, args, held, mode, started)
                                    : rondo_c::issue(target, args, &mode);
      });
    });

  // The first array of a batch decides whether that is for host memory or for a GPU.
  if (args.kind == call_kind::barrier && batched_.empty() && !stream_) {
    ++leading_barriers_;
    ++batched_collectives_;
    return nb::none();
  }
  const auto add = [&](rondo_communicator* target) {
    if (const rondo_status status = batched_.empty() ? use_batch(target, gpu_of(held).has_value()) : RONDO_OK)
      return status;
    if (const rondo_status status = add_leading_barriers(target)) return status;
    if (!held.needs_markers()) return add_to_batch(target, args);
    pending_call no_requests;
    return issue_with_markers(target, args, held, {.timeout = 0, .request = nullptr, .batch = batch_.get()},
                              no_requests);
  };
  comm_->run([&](rondo_communicator* world) { return on_target(world, args.kind, held, add); });
  batched_.splice(batched_.end(), kept_operands);
  if (!is_message(args.kind)) ++batched_collectives_;
  return nb::none();
}

// Replaces the empty batch if it is for the other kind of memory.
rondo_status calls::use_batch(rondo_communicator* target, bool on_gpu) {
  if (on_gpu == batch_on_gpu_) return RONDO_OK;
  rondo_batch* created = nullptr;
  if (const rondo_status status = rondo_batch_create(target, timeout_, async_ ? 1 : 0, &created)) return status;
  batch_.reset(created);
  batch_on_gpu_ = on_gpu;
  return RONDO_OK;
}

rondo_status calls::add_to_batch(rondo_communicator* target, const rondo_c::call_args& args) {
  const rondo_mode mode{.timeout = 0, .request = nullptr, .batch = batch_.get()};
  return rondo_c::issue(target, args, &mode);
}

rondo_status calls::add_leading_barriers(rondo_communicator* target) {
  for (; leading_barriers_ != 0; --leading_barriers_)
    if (const rondo_status status = add_to_batch(target, {call_kind::barrier})) return status;
  return RONDO_OK;
}

nb::object calls::run_batch() {
  std::vector<const operands*> waiting;
  try {
    for (operands& held : batched_) {
      held.in.follow_pending_work(stream_);
      held.out.follow_pending_work(stream_);
      if (held.in.pending_on || held.out.pending_on) waiting.push_back(&held);
    }
  } catch (const argument_error& reason) {
    refuse(call_kind::barrier, reason);
  }
  batched_collectives_ = 0;
  return start(batched_, [&](rondo_communicator* world, rondo_request** pending, pending_call& /*started*/) {
    for (const operands* const held : waiting)
      if (const rondo_status status = finish_pending_work(world, *held)) return status;
    if (leading_barriers_ != 0) {
      if (const rondo_status status = use_batch(world, false)) return status;
      if (const rondo_status status = add_leading_barriers(world)) return status;
    }
    return rondo_batch_run(batch_.get(), pending);
  });
}

void calls::synchronize() {
  comm_->run([&](rondo_communicator* world) { return finish_stream(world, {}, stream_.value_or(0)); });
}

nb::object calls::make_for_value(const rondo_c::call_args& args, nb::handle value, nb::handle op) {
  const auto with = [&]<class Number>(Number number, rondo_type type) {
    rondo_c::call_args one = args;
    try {
      if (!blocks()) throw argument_error{"a number can be the data only of a blocking call; pass an array"};
      if (!nb::try_cast(value, number)) throw argument_error{"an int must fit in 64 bits"};
      one.op = op_named(op, std::is_same_v<Number, bool>);
    } catch (const argument_error& reason) {
      refuse(args.kind, reason);
    }
    one.in = one.out = {&number, 1, type};
    const rondo_mode mode{.timeout = timeout_, .request = nullptr, .batch = nullptr};
    comm_->run([&](rondo_communicator* world) { return rondo_c::issue(world, one, &mode); });
    return args.kind == call_kind::exscan && comm_->rank == 0 ? nb::none() : nb::cast(number);
  };
  if (PyBool_Check(value.ptr())) return with(false, RONDO_UINT8);
  return PyFloat_Check(value.ptr()) ? with(0.0, RONDO_FLOAT64) : with(std::int64_t{}, RONDO_INT64);
}

}  // namespace rondo_python
