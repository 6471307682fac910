// The C interface's accumulators, and its sum and dot product of a distributed array.
#include "accumulator.hpp"

#include <span>

#include "communicator.hpp"
#include "dynamic_types.hpp"

namespace {

using rondo::device::loaded_gpu;
using rondo_c::no_location;
using rondo_c::span_of;

auto& impl_of(auto* handle) { return rondo_c::required(handle, "the accumulator")->impl; }

// `call` gets the communicator or its `within`, and a null pointer of the element type.
rondo_status reduce_array(rondo_communicator* communicator, rondo_type type, void* result, const rondo_mode* mode,
                          auto call) {
  return rondo_c::guarded([&] {
    rondo::communicator& world = rondo_c::world_of(communicator);
    const rondo_mode how = mode != nullptr ? *mode : rondo_mode{};
    if (how.request != nullptr) *how.request = nullptr;
    if (how.request != nullptr || how.batch != nullptr)
      world.refuse("a sum or dot blocks, so it has no request or batch", no_location);
    if (communicator->on_gpu) world.refuse("a sum or dot takes arrays in host memory", no_location);
    if (type != RONDO_FLOAT32 && type != RONDO_FLOAT64)
      world.refuse("a sum or dot takes float32 or float64 elements", no_location);
    if (result == nullptr) world.refuse("the place for the result is NULL", no_location);
    const auto store = [&]<class T>(T* place) {
      const T* const typed = nullptr;
      *place = how.timeout == 0 ? call(world, typed) : call(world.within(rondo::duration{how.timeout}), typed);
    };
    if (type == RONDO_FLOAT32) {
      store(static_cast<float*>(result));
    } else {
      store(static_cast<double*>(result));
    }
  });
}

}  // namespace

rondo_status rondo_accumulator_create(uint64_t first, uint64_t total, rondo_accumulator** accumulator) {
  return rondo_c::create(accumulator, [&] { return new rondo_accumulator{{first, total}}; });
}

rondo_status rondo_accumulator_reset(rondo_accumulator* accumulator, uint64_t first, uint64_t total) {
  return rondo_c::guarded([&] { impl_of(accumulator).reset(first, total); });
}

rondo_status rondo_accumulator_add(rondo_accumulator* accumulator, const void* part, uint64_t count, rondo_type type) {
  return rondo_c::guarded([&] { impl_of(accumulator).add(span_of({part, count, type})); });
}

rondo_status rondo_accumulator_add_on_gpu(rondo_accumulator* accumulator, const void* part, uint64_t count,
                                          rondo_type type, rondo_gpu vendor) {
  return rondo_c::guarded([&] {
    rondo_c::use_vendor(vendor);
    impl_of(accumulator).add<loaded_gpu>(span_of({part, count, type}));
  });
}

rondo_status rondo_accumulator_add_on_stream(rondo_accumulator* accumulator, const void* part, uint64_t count,
                                             rondo_type type, rondo_gpu vendor, void* stream) {
  return rondo_c::guarded([&] {
    rondo_c::use_vendor(vendor);
    impl_of(accumulator).add<loaded_gpu>(span_of({part, count, type}), stream);
  });
}

uint64_t rondo_accumulator_added(const rondo_accumulator* accumulator) {
  return accumulator != nullptr ? accumulator->impl.added() : 0;
}

void rondo_accumulator_destroy(rondo_accumulator* accumulator) { delete accumulator; }

rondo_status rondo_allreduce_accumulator(rondo_communicator* communicator, const rondo_accumulator* accumulator,
                                         void* out, uint64_t count, rondo_type type, rondo_op op,
                                         const rondo_mode* mode) {
  if (accumulator == nullptr) {
    if (mode != nullptr && mode->request != nullptr) *mode->request = nullptr;
    return rondo_refuse(communicator, "the accumulator is NULL");
  }
  const rondo_c::call_args args{
      .kind = rondo_c::call_kind::allreduce, .out = {out, count, type}, .op = op, .accumulator = accumulator};
  return rondo_c::issue(communicator, args, mode);
}

rondo_status rondo_sum(rondo_communicator* communicator, const void* values, uint64_t count, rondo_type type,
                       uint64_t first, uint64_t total, void* result, const rondo_mode* mode) {
  return reduce_array(communicator, type, result, mode, [&]<class T>(auto&& target, const T* /*type*/) {
    return target.sum(std::span{static_cast<const T*>(values), count}, first, total, no_location);
  });
}

rondo_status rondo_dot(rondo_communicator* communicator, const void* x, const void* y, uint64_t count, rondo_type type,
                       uint64_t first, uint64_t total, void* result, const rondo_mode* mode) {
  return reduce_array(communicator, type, result, mode, [&]<class T>(auto&& target, const T* /*type*/) {
    return target.dot(std::span{static_cast<const T*>(x), count}, std::span{static_cast<const T*>(y), count}, first,
                      total, no_location);
  });
}
