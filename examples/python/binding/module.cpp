// rondo._core: the calls' names and arguments as Python sees them. rondo/_core.pyi has their types.
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include <vector>

#include "calls.hpp"
#include "jobs.hpp"

namespace rondo_python {
namespace {

using namespace nb::literals;
using nb::handle;
using rondo_c::verb;

// Signed, so that the library is the one to refuse a negative count.
using count_list = std::vector<std::int64_t>;

std::span<const std::uint64_t> as_counts(const count_list& counts) {
  return {reinterpret_cast<const std::uint64_t*>(counts.data()), counts.size()};
}

bool is_number(handle data) { return PyFloat_Check(data.ptr()) || PyLong_Check(data.ptr()); }

handle or_in_place(handle out, handle data) { return out.is_none() ? data : out; }

template <verb What>
nb::object fold(calls& self, handle data, handle out, handle op) {
  if (What == verb::allreduce && out.is_none() && is_number(data)) return self.make_for_value({What}, data, op);
  return self.make({What}, data, What == verb::reduce_scatter ? out : or_in_place(out, data), op);
}

template <verb What>
nb::object move(calls& self, handle data, handle out) {
  return self.make({What}, data, out);
}

template <verb What>
nb::object move_rooted(calls& self, handle data, handle out, int root) {
  return self.make({.what = What, .root = root}, data, out);
}

template <verb What>
nb::object move_uneven(calls& self, handle data, handle out, const count_list& counts, int root) {
  return self.make({.what = What, .root = root, .counts = as_counts(counts)}, data, out);
}

void define_collectives(nb::class_<calls>& face) {
  const auto data = "data"_a.none();
  const auto out = "out"_a.none();
  const auto maybe_out = "out"_a = nb::none();
  const auto op = "op"_a.none() = "sum";
  face.def("barrier", [](calls& self) { return self.make({verb::barrier}, {}, {}); })
      .def(
          "broadcast",
          [](calls& self, handle given, int root) {
            const rondo_c::call made{.what = verb::broadcast, .root = root};
            return is_number(given) ? self.make_for_value(made, given) : self.make(made, {}, given);
          },
          data, "root"_a)
      .def("allreduce", fold<verb::allreduce>, data, maybe_out, op)
      .def("scan", fold<verb::scan>, data, maybe_out, op)
      .def("exscan", fold<verb::exscan>, data, maybe_out, op)
      .def("reduce_scatter", fold<verb::reduce_scatter>, data, out, op)
      .def(
          "reduce",
          [](calls& self, handle in, handle to, int root, handle how) {
            return self.make({.what = verb::reduce, .root = root}, in, to, how);
          },
          data, out, "root"_a, op)
      .def("allgather", move<verb::allgather>, data, out)
      .def("alltoall", move<verb::alltoall>, data, out)
      .def("gather", move_rooted<verb::gather>, data, out, "root"_a)
      .def("scatter", move_rooted<verb::scatter>, data, out, "root"_a)
      .def("gatherv", move_uneven<verb::gatherv>, data, out, "counts"_a, "root"_a)
      .def("scatterv", move_uneven<verb::scatterv>, data, out, "counts"_a, "root"_a)
      .def(
          "allgatherv",
          [](calls& self, handle in, handle to, const count_list& counts) {
            return move_uneven<verb::allgatherv>(self, in, to, counts, 0);
          },
          data, out, "counts"_a)
      .def(
          "reduce_scatterv",
          [](calls& self, handle in, handle to, const count_list& counts, handle how) {
            return self.make({.what = verb::reduce_scatterv, .counts = as_counts(counts)}, in, to, how);
          },
          data, out, "counts"_a, op)
      .def(
          "alltoallv",
          [](calls& self, handle in, const count_list& counts, handle to, const count_list& out_counts) {
            return self.make(
                {.what = verb::alltoallv, .counts = as_counts(counts), .out_counts = as_counts(out_counts)}, in, to);
          },
          data, "counts"_a, out, "out_counts"_a);
}

void define_messages(nb::class_<calls>& face) {
  face.def(
          "send",
          [](calls& self, handle data, int to, int tag) {
            return self.make({.what = verb::send, .root = to, .tag = tag}, data, {});
          },
          "data"_a, "to"_a, "tag"_a = 0)
      .def(
          "recv",
          [](calls& self, handle data, int source, int tag) {
            return self.make({.what = verb::recv, .from = source, .tag = tag}, {}, data);
          },
          "data"_a, "source"_a, "tag"_a = 0)
      .def(
          "sendrecv",
          [](calls& self, handle data, int to, handle out, int source, int tag) {
            return self.make({.what = verb::sendrecv, .root = to, .from = source, .tag = tag}, data, out);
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
  define_jobs(module);
  define_links(module);
  nb::class_<calls> face{module, "Calls", nb::is_generic(), "Every collective and message, in one mode."};
  face.def(nb::init<std::shared_ptr<rondo_python::link>, double, bool, bool>()).def("_run", &calls::run_batch);
  define_collectives(face);
  define_messages(face);
}
