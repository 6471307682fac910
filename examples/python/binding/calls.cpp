#include "calls.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>
#include <vector>

#include "call_kinds.hpp"

namespace rondo_python {
namespace {

rondo_op op_named(nb::handle given, bool boolean) {
  constexpr std::array<std::string_view, 8> names{"sum", "prod", "min", "max", "avg", "bit_and", "bit_or", "bit_xor"};
  if (!given.is_valid()) return RONDO_SUM;
  if (given.is(default_op) && !boolean) return RONDO_SUM;
  const char* name = "";
  const auto* const found = nb::try_cast(given, name) && name != nullptr ? std::ranges::find(names, name) : names.end();
  if (found == names.end())
    throw argument_error{std::string{"op is "} + nb::repr(given).c_str() +
                         ", and must be one of 'sum', 'prod', 'min', 'max', 'avg', 'bit_and', 'bit_or' and 'bit_xor'"};
  const auto op = static_cast<rondo_op>(found - names.begin());
  return boolean && op == RONDO_SUM ? RONDO_MAX : op;  // as in NumPy, and so that 256 trues are not false
}

bool is_given(nb::handle object) { return object.is_valid() && !object.is_none(); }

rondo_c::compression compression_named(nb::handle codec, nb::handle residual, array& held) {
  constexpr std::array<std::string_view, 3> names{"none", "bfloat16", "int8"};
  const char* name = "";
  const auto* const found = nb::try_cast(codec, name) && name != nullptr ? std::ranges::find(names, name) : names.end();
  if (found == names.end())
    throw argument_error{std::string{"the codec is "} + nb::repr(codec).c_str() +
                         ", and must be 'int8', 'bfloat16' or 'none'"};
  rondo_c::compression wanted{static_cast<rondo_codec>(found - names.begin())};
  if (!is_given(residual)) return wanted;
  held.hold(residual, "residual", {});
  if (held.gpu || !held.writable || held.memory.type != RONDO_FLOAT32)
    throw argument_error{"the residual must be a writable array of float32 in host memory"};
  wanted.residual = {static_cast<float*>(const_cast<void*>(held.memory.data)), held.memory.count};
  return wanted;
}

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
  if (is_given(out) && !one) held.out.hold(out, in.is_valid() || args.accumulator != nullptr ? "out" : "data", stream_);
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

// `describe_call` holds the call's arrays, and puts them into `args`.
nb::object calls::make_described(rondo_c::call_args& args, auto describe_call) {
  operands blocking_operands;
  std::list<operands> kept_operands(async_ || batch_ ? 1 : 0);
  operands& held = kept_operands.empty() ? blocking_operands : kept_operands.front();
  if (args.result != nullptr) held.result = nb::find(*args.result);
  try {
    describe_call(held);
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

nb::object calls::make(rondo_c::call_args args, nb::handle in, nb::handle out, nb::handle op,
                       std::optional<array_order> parts_order) {
  return make_described(args, [&](operands& held) {
    describe(args, held, in, out, op);
    if (parts_order && *parts_order != held.out.order)
      throw argument_error{"the parts or out are in Fortran order, so both must be, with the same shape"};
  });
}

nb::object calls::make_compressed(nb::handle in, nb::handle out, nb::handle op, nb::handle codec, nb::handle residual) {
  rondo_c::compression wanted;
  rondo_c::call_args args{.kind = call_kind::allreduce, .compressed = &wanted};
  return make_described(args, [&](operands& held) {
    describe(args, held, in, out.is_none() ? in : out, op);
    wanted = compression_named(codec, residual, held.residual);
  });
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

// For a batch that has no array.
rondo_status calls::add_lone_barriers(rondo_communicator* world) {
  if (leading_barriers_ == 0) return RONDO_OK;
  if (const rondo_status status = use_batch(world, false)) return status;
  return add_leading_barriers(world);
}

std::unique_ptr<calls> calls::prepare_batch() {
  auto prepared = std::make_unique<calls>(comm_, timeout_, async_, true, stream_);
  std::swap(batch_, prepared->batch_);
  std::swap(batch_on_gpu_, prepared->batch_on_gpu_);
  std::swap(leading_barriers_, prepared->leading_barriers_);
  prepared->prepared_ = std::make_shared<std::list<operands>>(std::exchange(batched_, {}));
  batched_collectives_ = 0;
  comm_->run([&](rondo_communicator* world) {
    if (const rondo_status status = prepared->add_lone_barriers(world)) return status;
    return rondo_batch_prepare(prepared->batch_.get());
  });
  return prepared;
}

rondo_received calls::probe(int source, int tag, bool waits) {
  rondo_received found{};
  run_blocking([&](rondo_communicator* world, const rondo_mode* mode) {
    return waits ? rondo_probe(world, source, tag, &found, mode) : rondo_try_probe(world, source, tag, &found);
  });
  return found;
}

nb::object calls::run_batch() {
  std::vector<const operands*> waiting;
  try {
    for (operands& held : prepared_ ? *prepared_ : batched_) {
      held.in.follow_pending_work(stream_);
      held.out.follow_pending_work(stream_);
      if (held.in.pending_on || held.out.pending_on) waiting.push_back(&held);
    }
  } catch (const argument_error& reason) {
    refuse(call_kind::barrier, reason);
  }
  batched_collectives_ = 0;
  return start(batched_, [&](rondo_communicator* world, rondo_request** pending, pending_call& started) {
    started.prepared = prepared_;
    for (const operands* const held : waiting)
      if (const rondo_status status = finish_pending_work(world, *held)) return status;
    if (const rondo_status status = add_lone_barriers(world)) return status;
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
