// Makes a call in the mode that is asked for: blocking, async, on a stream or batched.
#include <bit>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <variant>

#include "accumulator.hpp"
#include "call.hpp"
#include "communicator.hpp"
#include "dynamic_types.hpp"
#include "operators.hpp"
#include "requests.hpp"

struct rondo_batch {
  template <class Device>
  using without_request = rondo::basic_batch<Device, void>;
  template <class Device>
  using with_request = rondo::basic_batch<Device, rondo::request>;

  const rondo::communicator* owner;
  bool on_gpu;
  std::variant<without_request<rondo::device::cpu>, with_request<rondo::device::cpu>,
               without_request<rondo::device::loaded_gpu>, with_request<rondo::device::loaded_gpu>,
               rondo::prepared_batch<void>, rondo::prepared_batch<rondo::request>>
      calls;
};

namespace rondo_c {
namespace {

rondo::received& as_received(rondo_received* result) {
  static_assert(sizeof(rondo_received) == sizeof(rondo::received) &&
                offsetof(rondo_received, count) == offsetof(rondo::received, count));
  return *reinterpret_cast<rondo::received*>(required(result, "the place for the result"));
}

std::function<void(std::exception_ptr)> callback_of(const call_args& given) {
  if (given.on_completion == nullptr) return {};
  return [call = given.on_completion, context = given.context](const std::exception_ptr&) { call(context); };
}

// Calls `action` with the counts as the library takes them.
auto with_counts(std::span<const std::uint64_t> counts, std::span<const std::uint64_t> displacements, auto action) {
  return displacements.empty() ? action(counts) : action(rondo::displaced{counts, displacements});
}

auto reduce(auto& target, const call_args& c, dynamic::span in, dynamic::span out, const auto& op) {
  const auto where = std::bit_cast<std::source_location>(c.site);
  switch (c.kind) {
      // clang-format off
    case call_kind::allreduce:      return target.allreduce(in, out, op, where);
    case call_kind::reduce:         return target.reduce(in, out, c.root, op, where);
    case call_kind::scan:           return target.scan(in, out, op, where);
    case call_kind::exscan:         return target.exscan(in, out, op, where);
    case call_kind::reduce_scatter: return target.reduce_scatter(in, out, op, where);
    default:                        return target.reduce_scatterv(in, out, c.counts, op, where);
      // clang-format on
  }
}

auto move_uneven(auto& target, const call_args& c, dynamic::span in, dynamic::span out) {
  const auto where = std::bit_cast<std::source_location>(c.site);
  return with_counts(c.counts, c.displacements, [&](const auto& counts) {
    if (c.kind == call_kind::allgatherv) return target.allgatherv(in, out, counts, where);
    if (c.kind == call_kind::gatherv) return target.gatherv(in, out, counts, c.root, where);
    if (c.kind == call_kind::scatterv) return target.scatterv(in, out, counts, c.root, where);
    return with_counts(c.out_counts, c.out_displacements,
                       [&](const auto& out_counts) { return target.alltoallv(in, counts, out, out_counts, where); });
  });
}

// A target for GPU memory has no `compressed`. `dispatch_in_mode` has refused such a call before it comes here.
template <class Target>
constexpr bool is_for_gpu = false;
template <template <class...> class Calls, class... Rest>
constexpr bool is_for_gpu<Calls<rondo::device::loaded_gpu, Rest...>> = true;

auto reduce_compressed(auto& target, const call_args& c, dynamic::span in, dynamic::span out) {
  const auto& [codec, residual] = *c.compressed;
  const auto how = narrow<rondo::codec>(codec);
  return (residual ? target.compressed(how, *residual) : target.compressed(how))
      .allreduce(in, out, narrow<dynamic::op>(c.op), std::bit_cast<std::source_location>(c.site));
}

// `target` is a communicator, or the result of its within(), async() or batch().
auto dispatch(auto&& target, const call_args& c) {
  const dynamic::span in = span_of(c.in);
  const dynamic::span out = span_of(c.out);
  const auto op = narrow<dynamic::op>(c.op);
  const auto where = std::bit_cast<std::source_location>(c.site);
  if constexpr (!is_for_gpu<std::remove_cvref_t<decltype(target)>>)
    if (c.compressed != nullptr) return reduce_compressed(target, c, in, out);
  if (c.accumulator != nullptr) return target.allreduce(c.accumulator->impl, out, op, where);
  switch (c.kind) {
      // clang-format off
    case call_kind::barrier:    return target.barrier(where);
    case call_kind::broadcast:  return target.broadcast(out, c.root, where);
    case call_kind::allgather:  return target.allgather(in, out, where);
    case call_kind::gather:     return target.gather(in, out, c.root, where);
    case call_kind::scatter:    return target.scatter(in, out, c.root, where);
    case call_kind::alltoall:   return target.alltoall(in, out, where);
    case call_kind::allgatherv:
    case call_kind::gatherv:
    case call_kind::scatterv:
    case call_kind::alltoallv:  return move_uneven(target, c, in, out);
    case call_kind::send:       return target.send(in, c.root, c.tag, where);
    case call_kind::recv:       return target.recv(out, c.from, c.tag, where);
    case call_kind::recv_up_to: return target.recv_up_to(out, as_received(c.result), c.from, c.tag, where);
    case call_kind::sendrecv:   return target.sendrecv(in, c.root, out, c.from, c.tag, where);
    default:                    break;
      // clang-format on
  }
  const std::optional<dynamic::user_op> own = c.op >= first_user_op ? find_user_op(c.op) : std::nullopt;
  if (!own) return reduce(target, c, in, out, op);
  const auto elements = [&](buffer given) {
    given.element_size = own->element_size;
    return span_of(given);
  };
  return reduce(target, c, elements(c.in), elements(c.out), *own);
}

// A `timeout` of 0 is the communicator's.
auto gpu_calls(const rondo_communicator& handle, double timeout) {
  return rondo::gpu_view{handle.world}.within(timeout == 0 ? std::nullopt : std::optional{rondo::duration{timeout}});
}

auto within(const rondo_communicator& handle, double timeout, auto action) {
  if (handle.on_gpu) return action(gpu_calls(handle, timeout));
  if (timeout == 0) return action(handle.world);
  return action(handle.world.within(rondo::duration{timeout}));
}

void dispatch_in_mode(rondo_communicator* communicator, const call_args& given, const rondo_mode& how) {
  if (how.request != nullptr) *how.request = nullptr;
  rondo::communicator& world = world_of(communicator);
  if (given.compressed != nullptr && communicator->on_gpu)
    world.refuse("only calls on host memory can be compressed", no_location);
  if (how.batch != nullptr) {
    if (how.batch->owner != &world) world.refuse("its batch belongs to another communicator", no_location);
    if (how.batch->on_gpu != communicator->on_gpu)
      world.refuse("a batch takes buffers in host memory or on a GPU, and not both", no_location);
    if (how.request != nullptr || how.timeout != 0)
      world.refuse("a call in a batch has no request or timeout of its own", no_location);
    const auto add = [&](auto& batch) {
      if constexpr (requires { batch.prepare(); }) {
        dispatch(batch, given);
      } else {
        world.refuse("a batch that has been prepared takes no more calls", no_location);
      }
    };
    std::visit(add, how.batch->calls);
  } else if (communicator->stream) {
    if (how.request != nullptr) world.refuse("a call on a stream has no request", no_location);
    dispatch(gpu_calls(*communicator, how.timeout).on(*communicator->stream), given);
  } else if (how.request != nullptr) {
    *how.request = new rondo_request{within(
        *communicator, how.timeout, [&](auto&& target) { return dispatch(target.async(callback_of(given)), given); })};
  } else {
    within(*communicator, how.timeout, [&](auto&& target) { dispatch(target, given); });
  }
}

rondo_batch* make_batch(const rondo_communicator& handle, double timeout, bool async) {
  if (handle.stream && async) refuse("a batch on a stream has no request, so it cannot be async");
  if (handle.stream) return new rondo_batch{&handle.world, true, gpu_calls(handle, timeout).on(*handle.stream).batch()};
  return within(handle, timeout, [&](auto&& target) {
    return async ? new rondo_batch{&handle.world, handle.on_gpu, target.async().batch()}
                 : new rondo_batch{&handle.world, handle.on_gpu, target.batch()};
  });
}

}  // namespace

rondo_status issue(rondo_communicator* communicator, const call_args& given, const rondo_mode* mode) noexcept {
  return guarded([&] { dispatch_in_mode(communicator, given, mode != nullptr ? *mode : rondo_mode{}); });
}

}  // namespace rondo_c

rondo_status rondo_probe(rondo_communicator* communicator, int from, int tag, rondo_received* result,
                         const rondo_mode* mode) {
  return rondo_c::guarded([&] {
    const rondo_mode how = mode != nullptr ? *mode : rondo_mode{};
    if (how.request != nullptr || how.batch != nullptr) rondo_c::refuse("a probe blocks; rondo_try_probe does not");
    rondo::received& found = rondo_c::as_received(result);
    found = rondo_c::within(*rondo_c::required(communicator, "the communicator"), how.timeout,
                            [&](auto&& target) { return target.probe(from, tag, rondo_c::no_location); });
  });
}

rondo_status rondo_try_probe(rondo_communicator* communicator, int from, int tag, rondo_received* result) {
  return rondo_c::guarded([&] {
    rondo::received& found = rondo_c::as_received(result);
    found = rondo_c::world_of(communicator).try_probe(from, tag, rondo_c::no_location).value_or(rondo::received{});
  });
}

rondo_status rondo_batch_create(rondo_communicator* communicator, double timeout, int async, rondo_batch** batch) {
  return rondo_c::create(batch, [&] {
    return rondo_c::make_batch(*rondo_c::required(communicator, "the communicator"), timeout, async != 0);
  });
}

rondo_status rondo_batch_prepare(rondo_batch* batch) {
  return rondo_c::guarded([&] {
    const auto prepare = [&](auto& calls) {
      if constexpr (requires { calls.prepare(); }) batch->calls = calls.prepare(rondo_c::no_location);
    };
    std::visit(prepare, rondo_c::required(batch, "the batch")->calls);
  });
}

rondo_status rondo_batch_run(rondo_batch* batch, rondo_request** request) {
  return rondo_c::guarded([&] {
    if (request != nullptr) *request = nullptr;
    const auto run = [&](auto& calls) {
      using result = decltype(calls.run());
      if (std::is_void_v<result> != (request == nullptr))
        rondo_c::refuse("an async batch needs a place for its request, and another batch takes NULL");
      if constexpr (std::is_void_v<result>) {
        calls.run(rondo_c::no_location);
      } else {
        *request = new rondo_request{calls.run(rondo_c::no_location)};
      }
    };
    std::visit(run, rondo_c::required(batch, "the batch")->calls);
  });
}

void rondo_batch_destroy(rondo_batch* batch) { delete batch; }
