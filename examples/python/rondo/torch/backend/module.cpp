// The back end as a Python module. rondo/torch/_build.py compiles it for the installed torch, and it is one file
// because torch's headers take most of that time.
#include <torch/csrc/utils/pybind.h>

#include "backend.hpp"
#include "job_store.hpp"

PYBIND11_MODULE(rondo_torch_backend, module) {  // NOLINT
  using namespace rondo_torch;
  const py::module_ core = py::module_::import("rondo._core");
  library = *core.attr("extension_interface")().cast<py::capsule>().get_pointer<const interface>();
  exception_class_for = py::object{py::module_::import("rondo.torch._raising").attr("class_for")}.release();
  torch_folder = py::module_::import("torch").attr("__path__")[py::int_{0}].cast<std::string>() + "/";

  py::class_<backend, c10d::Backend, c10::intrusive_ptr<backend>>{module, "Backend"}
      .def(py::init([](const py::object& owner) { return c10::make_intrusive<backend>(owner); }))
      .def_readonly("owner", &backend::owner)
      .def_readwrite("shown_name", &backend::name)
      .def_property_readonly("options", &backend::getBackendOptions)
      .def("_set_default_timeout", &backend::setTimeout)
      .def("perform_nocolor_split", [](const backend&, const py::object&) {})  // asked of a new group's non-members
      .def("compressed_average", &backend::compressed_average, py::call_guard<py::gil_scoped_release>{})
      .def("disconnect", &backend::disconnect)
#ifdef C10D_BACKEND_HAS_RECONFIGURE
      .def("reload", &backend::reload)
#endif
      .def("throw_first_error", &backend::throw_first_error)
      .def("leave", &backend::leave);

  // pybind11 finds a class that it knows sooner than it falls back to the base, and each call returns one of these.
  const py::class_<collective_work, c10d::Work, c10::intrusive_ptr<collective_work>> work_class{module, "Work"};

  py::class_<job_store, c10d::Store, c10::intrusive_ptr<job_store>>{module, "JobStore"}
      .def(py::init([](const py::capsule& world, int rank) {
        return c10::make_intrusive<job_store>(*world.get_pointer<shared_communicator>(), rank);
      }))
      .def("leave", &job_store::leave);
}
