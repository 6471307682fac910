// rondo._core: the calls' names and arguments as Python sees them. rondo/_core.pyi has their types.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "accumulator.hpp"
#include "calls.hpp"
#include "extension.hpp"
#include "jobs.hpp"
#include "numpy_allocator.hpp"

namespace rondo_python {
namespace {

using namespace nb::literals;
using nb::handle;
using rondo_c::call_kind;

// Signed, so that the library is the one to refuse a negative count.
struct count_list {
  count_list(calls& self, handle given)
      : counts{self.argument<std::vector<std::int64_t>>(given, "counts must be a sequence of integers")} {}

  [[nodiscard]] std::span<const std::uint64_t> span() const {
    return {reinterpret_cast<const std::uint64_t*>(counts.data()), counts.size()};
  }

  std::vector<std::int64_t> counts;
};

int root_of(calls& self, handle given) { return self.argument<int>(given, "the root must be a rank's number"); }

handle numpy_scalar;  // the type numpy.generic

// Null unless it is one real number, Python's or NumPy's.
nb::object number_in(handle data) {
  const bool of_numpy = PyObject_TypeCheck(data.ptr(), reinterpret_cast<PyTypeObject*>(numpy_scalar.ptr())) != 0;
  const nb::object plain = of_numpy ? data.attr("item")() : nb::borrow(data);
  return PyFloat_Check(plain.ptr()) || PyLong_Check(plain.ptr()) ? plain : nb::object{};
}

nb::object broadcast(calls& self, handle data, handle root) {
  const rondo_c::call_args args{.kind = call_kind::broadcast, .root = root_of(self, root)};
  if (data.is_none())
    self.refuse(args.kind,
                argument_error{"it needs an array, and got None; broadcast_object takes an array from the root alone"});
  const nb::object number = number_in(data);
  return number.is_valid() ? self.make_for_value(args, number) : self.make(args, {}, data);
}

// So that a Python number can be gathered. NumPy's scalars have the buffer protocol already.
nb::object array_for_number(handle data) {
  if (!PyFloat_Check(data.ptr()) && !PyLong_Check(data.ptr())) return nb::borrow(data);
  return call_python(outputs_module.attr("of_number"), nb::make_tuple(data));
}

// Calls a function of rondo/_outputs.py, which supplies the `out` or the counts that the caller has left out.
nb::object supply(const char* function, calls& self, const auto&... arguments) {
  return call_python(outputs_module.attr(function), nb::make_tuple(nb::find(self), arguments...));
}

// Makes the call, with an `out` from that function if the caller has given none and this rank needs one.
nb::object make_with_out(calls& self, const rondo_c::call_args& args, const char* function, handle data, handle out,
                         handle op = {}) {
  const bool to_root = args.kind == call_kind::reduce || args.kind == call_kind::gather;
  if (!out.is_none() || (to_root && args.root != self.comm().rank)) return self.make(args, data, out, op);
  const nb::object result = supply(function, self, data, args.root);
  return self.returning(self.make(args, data, result, op), result);
}

template <call_kind Kind>
nb::object fold(calls& self, handle data, handle out, handle op) {
  if (!out.is_none()) return self.make({Kind}, data, out, op);
  if (const nb::object number = number_in(data); number.is_valid()) return self.make_for_value({Kind}, number, op);
  return self.make({Kind}, data, data, op);
}

nb::object allreduce(calls& self, handle data, handle out, handle op) {
  if (PyObject_TypeCheck(data.ptr(), accumulator_type) != 0)
    return nb::cast<accumulator&>(data).allreduce(self, out, op);
  return fold<call_kind::allreduce>(self, data, out, op);
}

// A number goes as an array, since the root may give an array for `out` while the other ranks give None.
nb::object reduce(calls& self, handle data, handle out, handle root, handle op) {
  const rondo_c::call_args args{.kind = call_kind::reduce, .root = root_of(self, root)};
  const nb::object result = make_with_out(self, args, "alike", array_for_number(data), out, op);
  return self.blocks() && !result.is_none() && number_in(data).is_valid() ? result.attr("item")() : result;
}

nb::object reduce_scatter(calls& self, handle data, handle out, handle op) {
  return make_with_out(self, {call_kind::reduce_scatter}, "one_share", data, out, op);
}

nb::object allgather(calls& self, handle data, handle out) {
  return make_with_out(self, {call_kind::allgather}, "stacked", array_for_number(data), out);
}

nb::object gather(calls& self, handle data, handle out, handle root) {
  const rondo_c::call_args args{.kind = call_kind::gather, .root = root_of(self, root)};
  return make_with_out(self, args, "stacked", array_for_number(data), out);
}

nb::object scatter(calls& self, handle data, handle out, handle root) {
  return make_with_out(self, {.kind = call_kind::scatter, .root = root_of(self, root)}, "roots_share", data, out);
}

nb::object alltoall(calls& self, handle data, handle out) {
  return make_with_out(self, {call_kind::alltoall}, "exchanged", data, out);
}

// An uneven call's output and the counts that describe it, as given or as that function supplies them.
struct uneven_output {
  uneven_output(calls& self, const char* function, handle given_out, handle given_counts, const auto&... arguments)
      : out{nb::borrow(given_out)}, counts{nb::borrow(given_counts)}, left_out{given_out.is_none()} {
    if (!left_out && !counts.is_none()) return;
    const nb::object both = supply(function, self, out, counts, arguments...);
    out = both[0];
    counts = both[1];
  }

  [[nodiscard]] nb::object make(calls& self, const rondo_c::call_args& args, handle data, handle op = {}) const {
    nb::object started = self.make(args, data, out, op);
    return left_out ? self.returning(std::move(started), out) : started;
  }

  nb::object out, counts;
  bool left_out;
};

nb::object reduce_scatterv(calls& self, handle data, handle out, handle counts, handle op) {
  const uneven_output output{self, "for_reduce_scatterv", out, counts, data};
  return output.make(self, {.kind = call_kind::reduce_scatterv, .counts = count_list{self, output.counts}.span()}, data,
                     op);
}

nb::object allgatherv(calls& self, handle data, handle out, handle counts) {
  const uneven_output output{self, "for_gatherv", out, counts, data, true};
  return output.make(self, {.kind = call_kind::allgatherv, .counts = count_list{self, output.counts}.span()}, data);
}

nb::object gatherv(calls& self, handle data, handle out, handle counts, handle root) {
  const int to = root_of(self, root);
  const uneven_output output{self, "for_gatherv", out, counts, data, to == self.comm().rank};
  return output.make(self, {.kind = call_kind::gatherv, .root = to, .counts = count_list{self, output.counts}.span()},
                     data);
}

nb::object scatterv(calls& self, handle data, handle out, handle counts, handle root) {
  const int from = root_of(self, root);
  const uneven_output output{self, "for_scatterv", out, counts, data, from};
  return output.make(
      self, {.kind = call_kind::scatterv, .root = from, .counts = count_list{self, output.counts}.span()}, data);
}

nb::object alltoallv(calls& self, handle data, handle counts, handle out, handle out_counts) {
  const count_list sent{self, counts};
  const uneven_output output{self, "for_alltoallv", out, out_counts, data, counts};
  const count_list received{self, output.counts};
  return output.make(self, {.kind = call_kind::alltoallv, .counts = sent.span(), .out_counts = received.span()}, data);
}

void define_collectives(nb::class_<calls>& cls) {
  const auto data = "data"_a.none();
  const auto out = "out"_a = nb::none();
  const auto op = "op"_a.none() = nb::borrow(default_op);
  const auto root = "root"_a.none() = 0;
  const auto counts = "counts"_a = nb::none();
  cls.def("barrier", [](calls& self) { return self.make({call_kind::barrier}, {}, {}); })
      .def("broadcast", broadcast, data, root)
      .def("allreduce", allreduce, data, out, op)
      .def("scan", fold<call_kind::scan>, data, out, op)
      .def("exscan", fold<call_kind::exscan>, data, out, op)
      .def("reduce", reduce, data, out, root, op)
      .def("reduce_scatter", reduce_scatter, data, out, op)
      .def("reduce_scatterv", reduce_scatterv, data, out, counts, op)
      .def("allgather", allgather, data, out)
      .def("allgatherv", allgatherv, data, out, counts)
      .def("gather", gather, data, out, root)
      .def("gatherv", gatherv, data, out, counts, root)
      .def("scatter", scatter, data, out, root)
      .def("scatterv", scatterv, data, out, counts, root)
      .def("alltoall", alltoall, data, out)
      .def("alltoallv", alltoallv, data, "counts"_a.none(), out, "out_counts"_a = nb::none());
}

nb::object recv(calls& self, handle data, int source, int tag) {
  if (data.is_none())
    self.refuse(call_kind::recv, argument_error{"recv needs an array, since a message does not carry its shape; "
                                                "send_object and recv_object pass arrays of any shape"});
  return self.make({.kind = call_kind::recv, .from = source, .tag = tag}, {}, data);
}

nb::object recv_up_to(calls& self, handle data, int source, int tag) {
  const nb::object result = nb::cast(rondo_received{});
  const rondo_c::call_args args{
      .kind = call_kind::recv_up_to, .from = source, .tag = tag, .result = nb::inst_ptr<rondo_received>(result)};
  return self.returning(self.make(args, {}, data), result);
}

nb::object sendrecv(calls& self, handle data, int to, handle out, int source, int tag) {
  const rondo_c::call_args args{.kind = call_kind::sendrecv, .root = to, .from = source, .tag = tag};
  if (!out.is_none() || source == RONDO_NO_RANK) return self.make(args, data, out);
  const nb::object result = supply("for_sendrecv", self, data);
  return self.returning(self.make(args, data, result), result);
}

void define_messages(nb::class_<calls>& cls) {
  cls.def(
         "send",
         [](calls& self, handle data, int to, int tag) {
           return self.make({.kind = call_kind::send, .root = to, .tag = tag}, data, {});
         },
         "data"_a, "to"_a, "tag"_a = 0)
      .def("recv", recv, "data"_a.none(), "source"_a, "tag"_a = 0)
      .def("recv_up_to", recv_up_to, "data"_a, "source"_a, "tag"_a = 0)
      .def("sendrecv", sendrecv, "data"_a, "to"_a, "out"_a.none(), "source"_a, "tag"_a = 0)
      .def(
          "sendrecv",
          [](calls& self, handle data, int to, int source, int tag) {
            return sendrecv(self, data, to, nb::none(), source, tag);
          },
          "data"_a, "to"_a, nb::kw_only(), "source"_a, "tag"_a = 0);
}

// What the parts of the package that are written in Python need.
void define_internals(nb::class_<calls>& cls) {
  cls.def("_run", &calls::run_batch)
      .def("_allreduce_compressed", &calls::make_compressed, "data"_a.none(), "out"_a.none(), "op"_a.none(),
           "codec"_a.none(), "residual"_a.none())
      .def("_prepare", &calls::prepare_batch)
      .def("_probe", &calls::probe)
      .def("_synchronize", &calls::synchronize)
      .def("_use", &calls::use)
      .def("_refuse",
           [](calls& self, const char* complaint, bool is_message) {
             self.refuse(is_message ? call_kind::send : call_kind::barrier, argument_error{complaint});
           })
      .def_prop_ro("_blocks", &calls::blocks)
      .def_prop_ro("_rank", [](const calls& self) { return self.comm().rank; })
      .def_prop_ro("_size", [](const calls& self) { return self.comm().size; });
}

}  // namespace
}  // namespace rondo_python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace rondo_python;
  nb::set_leak_warnings(false);  // a daemon thread may rightly hold a communicator at exit
  module.attr("version") = rondo_version();
  module.attr("NO_RANK") = static_cast<int>(RONDO_NO_RANK);
  module.attr("ANY_RANK") = static_cast<int>(RONDO_ANY_RANK);
  module.attr("ANY_TAG") = static_cast<int>(RONDO_ANY_TAG);
  module.attr("NO_COLOR") = static_cast<int>(RONDO_NO_COLOR);
  module.def("set_main_thread", [](unsigned long id) { main_thread = id; });
  module.def("begin_exit", [] { exiting_thread = PyThread_get_thread_ident(); });
  module.def("prepare_to_exit", rondo_prepare_to_exit);
  error_type = nb::object{nb::module_::import_("rondo._errors").attr("Error")}.release();
  outputs_module = nb::module_::import_("rondo._outputs").release();
  default_op = PyUnicode_InternFromString("sum");
  numpy_scalar = nb::object{nb::module_::import_("numpy").attr("generic")}.release();
  define_jobs(module);
  define_numpy_allocator(module);
  define_comm_handle(module);
  define_extension_interface(module);
  nb::class_<calls> cls{module, "Calls", nb::is_generic(), "Every collective and message, in one mode."};
  cls.def(nb::init<std::shared_ptr<rondo_python::comm_handle>, double, bool, bool, stream_choice>(), "link"_a,
          "timeout"_a, "is_async"_a, "is_batch"_a, "stream"_a = nb::none());
  define_internals(cls);
  define_collectives(cls);
  define_messages(cls);
  define_accumulator(module, cls);
}
