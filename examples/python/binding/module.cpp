// rondo._core: the calls' names and arguments as Python sees them. rondo/_core.pyi has their types.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "calls.hpp"
#include "extension.hpp"
#include "jobs.hpp"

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
  const nb::object number = number_in(data);
  return number.is_valid() ? self.make_for_value(args, number) : self.make(args, {}, data);
}

template <call_kind Kind>
nb::object fold(calls& self, handle data, handle out, handle op) {
  if (const nb::object number = Kind == call_kind::allreduce && out.is_none() ? number_in(data) : nb::object{};
      number.is_valid())
    return self.make_for_value({Kind}, number, op);
  return self.make({Kind}, data, out.is_none() && Kind != call_kind::reduce_scatter ? data : out, op);
}

nb::object reduce(calls& self, handle data, handle out, handle root, handle op) {
  return self.make({.kind = call_kind::reduce, .root = root_of(self, root)}, data, out, op);
}

nb::object reduce_scatterv(calls& self, handle data, handle out, handle counts, handle op) {
  return self.make({.kind = call_kind::reduce_scatterv, .counts = count_list{self, counts}.span()}, data, out, op);
}

template <call_kind Kind>
nb::object move(calls& self, handle data, handle out) {
  return self.make({Kind}, data, out);
}

template <call_kind Kind>
nb::object move_rooted(calls& self, handle data, handle out, handle root) {
  return self.make({.kind = Kind, .root = root_of(self, root)}, data, out);
}

template <call_kind Kind>
nb::object move_uneven(calls& self, handle data, handle out, handle counts, handle root) {
  return self.make({.kind = Kind, .root = root_of(self, root), .counts = count_list{self, counts}.span()}, data, out);
}

nb::object allgatherv(calls& self, handle data, handle out, handle counts) {
  return self.make({.kind = call_kind::allgatherv, .counts = count_list{self, counts}.span()}, data, out);
}

nb::object alltoallv(calls& self, handle data, handle counts, handle out, handle out_counts) {
  const count_list sent{self, counts};
  const count_list received{self, out_counts};
  return self.make({.kind = call_kind::alltoallv, .counts = sent.span(), .out_counts = received.span()}, data, out);
}

void define_collectives(nb::class_<calls>& cls) {
  const auto data = "data"_a.none();
  const auto out = "out"_a.none();
  const auto maybe_out = "out"_a = nb::none();
  const auto op = "op"_a.none() = "sum";
  const auto root = "root"_a.none();
  const auto counts = "counts"_a.none();
  cls.def("barrier", [](calls& self) { return self.make({call_kind::barrier}, {}, {}); })
      .def("broadcast", broadcast, data, root)
      .def("allreduce", fold<call_kind::allreduce>, data, maybe_out, op)
      .def("scan", fold<call_kind::scan>, data, maybe_out, op)
      .def("exscan", fold<call_kind::exscan>, data, maybe_out, op)
      .def("reduce", reduce, data, out, root, op)
      .def("reduce_scatter", fold<call_kind::reduce_scatter>, data, out, op)
      .def("reduce_scatterv", reduce_scatterv, data, out, counts, op)
      .def("allgather", move<call_kind::allgather>, data, out)
      .def("allgatherv", allgatherv, data, out, counts)
      .def("gather", move_rooted<call_kind::gather>, data, out, root)
      .def("gatherv", move_uneven<call_kind::gatherv>, data, out, counts, root)
      .def("scatter", move_rooted<call_kind::scatter>, data, out, root)
      .def("scatterv", move_uneven<call_kind::scatterv>, data, out, counts, root)
      .def("alltoall", move<call_kind::alltoall>, data, out)
      .def("alltoallv", alltoallv, data, counts, out, "out_counts"_a.none());
}

void define_messages(nb::class_<calls>& cls) {
  cls.def(
         "send",
         [](calls& self, handle data, int to, int tag) {
           return self.make({.kind = call_kind::send, .root = to, .tag = tag}, data, {});
         },
         "data"_a, "to"_a, "tag"_a = 0)
      .def(
          "recv",
          [](calls& self, handle data, int source, int tag) {
            return self.make({.kind = call_kind::recv, .from = source, .tag = tag}, {}, data);
          },
          "data"_a, "source"_a, "tag"_a = 0)
      .def(
          "sendrecv",
          [](calls& self, handle data, int to, handle out, int source, int tag) {
            return self.make({.kind = call_kind::sendrecv, .root = to, .from = source, .tag = tag}, data, out);
          },
          "data"_a, "to"_a, "out"_a, "source"_a, "tag"_a = 0);
}

}  // namespace
}  // namespace rondo_python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace rondo_python;
  nb::set_leak_warnings(false);  // a daemon thread may rightly hold a communicator at exit
  module.attr("version") = rondo_version();
  module.attr("NO_RANK") = static_cast<int>(RONDO_NO_RANK);
  module.attr("NO_COLOR") = static_cast<int>(RONDO_NO_COLOR);
  module.def("set_main_thread", [](unsigned long id) { main_thread = id; });
  module.def("begin_exit", [] { exiting_thread = PyThread_get_thread_ident(); });
  module.def("prepare_to_exit", rondo_prepare_to_exit);
  error_type = nb::object{nb::module_::import_("rondo._errors").attr("Error")}.release();
  numpy_scalar = nb::object{nb::module_::import_("numpy").attr("generic")}.release();
  define_jobs(module);
  define_comm_handle(module);
  define_extension_interface(module);
  nb::class_<calls> cls{module, "Calls", nb::is_generic(), "Every collective and message, in one mode."};
  cls.def(nb::init<std::shared_ptr<rondo_python::comm_handle>, double, bool, bool, stream_choice>(), "link"_a,
          "timeout"_a, "is_async"_a, "is_batch"_a, "stream"_a = nb::none())
      .def("_run", &calls::run_batch)
      .def("_synchronize", &calls::synchronize);
  define_collectives(cls);
  define_messages(cls);
}
