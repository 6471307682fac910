#include "accumulator.hpp"

#include <nanobind/stl/optional.h>

#include <bit>
#include <optional>
#include <string>

namespace rondo_python {
namespace {

using namespace nb::literals;
using rondo_c::call_kind;

constexpr const char* in_use = "this accumulator is in another call; it serves one thread at a time";

// `y` is null in a sum.
double reduce_array(calls& self, nb::handle x, nb::handle y, nb::handle first, nb::handle total) {
  const auto index = static_cast<std::uint64_t>(self.argument<std::int64_t>(first, "first must be an integer"));
  const auto length = static_cast<std::uint64_t>(self.argument<std::int64_t>(total, "total must be an integer"));
  array left;
  array right;
  try {
    if (!self.blocks()) throw argument_error{"a sum or dot returns a number, so it must be a blocking call"};
    left.hold(x, y.is_valid() ? "x" : "data", {});
    if (y.is_valid()) right.hold(y, "y", {});
    if (left.gpu || right.gpu) throw argument_error{"a sum or dot takes arrays in host memory"};
    if (left.order != c_order || right.order != c_order)
      throw argument_error{
          "a sum or dot numbers the elements in C order; pass a copy, as numpy.ascontiguousarray makes"};
    if (right.held && (left.memory.type != right.memory.type || left.memory.count != right.memory.count))
      throw argument_error{"x and y must have the same length and element type"};
  } catch (const argument_error& reason) {
    self.refuse(call_kind::allreduce, reason);
  }
  const rondo_c::buffer& given = left.memory;
  float narrow = 0;
  double wide = 0;
  void* const result = given.type == RONDO_FLOAT32 ? static_cast<void*>(&narrow) : &wide;
  self.run_blocking([&](rondo_communicator* world, const rondo_mode* mode) {
    if (!right.held) return rondo_sum(world, given.data, given.count, given.type, index, length, result, mode);
    return rondo_dot(world, given.data, right.memory.data, given.count, given.type, index, length, result, mode);
  });
  return given.type == RONDO_FLOAT32 ? narrow : wide;
}

}  // namespace

// Keeps other threads out, since calls release the GIL.
class accumulator::use {
 public:
  explicit use(accumulator& of) : busy_{of.busy_} {
    if (std::exchange(busy_, true)) raise(RONDO_INVALID_ARGUMENT, (std::string{"rondo: "} + in_use).c_str());
  }
  use(const use&) = delete;
  use& operator=(const use&) = delete;
  ~use() { busy_ = false; }

 private:
  bool& busy_;
};

accumulator::accumulator(std::int64_t first_part, std::int64_t all_parts) : first{first_part}, total{all_parts} {
  rondo_accumulator* created = nullptr;
  check(rondo_accumulator_create(static_cast<std::uint64_t>(first), static_cast<std::uint64_t>(total), &created));
  handle_.reset(created);
}

void accumulator::reset(std::int64_t first_part, std::int64_t all_parts) {
  const use alone{*this};
  check(rondo_accumulator_reset(handle_.get(), static_cast<std::uint64_t>(first_part),
                                static_cast<std::uint64_t>(all_parts)));
  first = first_part;
  total = all_parts;
}

std::uint64_t accumulator::added() const { return rondo_accumulator_added(handle_.get()); }

void accumulator::add(nb::handle part, stream_choice stream) {
  const use alone{*this};
  array held;
  try {
    held.hold(part, "it", stream);
    if (held.boolean) throw argument_error{"its elements are booleans, which have no sum"};
    if (stream && !held.gpu) throw argument_error{"a call on a stream takes arrays in GPU memory"};
    if (held.pending_on) throw argument_error{"it has work pending on another stream; pass that one as `stream`"};
    if (added() != 0 && held.order != order_)
      throw argument_error{"it or an earlier part is in Fortran order, so all must be, with the same shape"};
  } catch (const argument_error& reason) {
    const std::string number = std::to_string(static_cast<std::uint64_t>(first) + added());
    raise(RONDO_INVALID_ARGUMENT, ("rondo: an accumulator refused part " + number + ": " + reason.what()).c_str());
  }
  without_gil([&] {
    const auto& [data, count, type, element_size] = held.memory;
    if (!held.gpu) return rondo_accumulator_add(handle_.get(), data, count, type);
    if (!stream) return rondo_accumulator_add_on_gpu(handle_.get(), data, count, type, held.gpu->vendor);
    return rondo_accumulator_add_on_stream(handle_.get(), data, count, type, held.gpu->vendor,
                                           std::bit_cast<void*>(*stream));
  });
  order_ = held.order;
}

nb::object accumulator::allreduce(calls& self, nb::handle out, nb::handle op) {
  if (out.is_none())
    self.refuse(call_kind::allreduce,
                argument_error{"an accumulator needs `out`, since a rank that has no parts does not know their shape"});
  if (busy_) self.refuse(call_kind::allreduce, argument_error{in_use});
  const use alone{*this};
  const std::optional<array_order> order = added() != 0 ? std::optional{order_} : std::nullopt;
  return self.make({.kind = call_kind::allreduce, .accumulator = handle_.get()}, {}, out, op, order);
}

void define_accumulator(nb::module_& module, nb::class_<calls>& cls) {
  nb::class_<accumulator> type{module, "Accumulator"};
  type.def(nb::init<std::int64_t, std::int64_t>(), "first"_a, "total"_a)
      .def("_reset", &accumulator::reset)
      .def("_add", &accumulator::add, "part"_a.none(), "stream"_a.none())
      .def_ro("first", &accumulator::first)
      .def_ro("total", &accumulator::total)
      .def_prop_ro("added", &accumulator::added);
  accumulator_type = reinterpret_cast<PyTypeObject*>(type.ptr());

  const auto sum = [](calls& self, nb::handle data, nb::handle first, nb::handle total) {
    return reduce_array(self, data, {}, first, total);
  };
  cls.def("sum", sum, "data"_a.none(), "first"_a.none(), "total"_a.none())
      .def("dot", reduce_array, "x"_a.none(), "y"_a.none(), "first"_a.none(), "total"_a.none());
}

}  // namespace rondo_python
