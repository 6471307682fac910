#include "jobs.hpp"

#include <nanobind/stl/string.h>

namespace rondo_python {
namespace {

// Rejects a string with a NUL, since C would cut it off there.
const char* text_of(nb::handle value, const char* name) {
  Py_ssize_t length = 0;
  const char* const text = PyUnicode_Check(value.ptr()) ? PyUnicode_AsUTF8AndSize(value.ptr(), &length) : nullptr;
  if (text == nullptr || std::strlen(text) != static_cast<std::size_t>(length)) {
    PyErr_Clear();
    raise(RONDO_INVALID_ARGUMENT, (std::string{"rondo: "} + name + " must be a str without NUL").c_str());
  }
  return text;
}

// Runs Python code for the C library. An exception stays set, and the join raises it when it returns.
int run_callback(auto action) noexcept {
  const PyGILState_STATE before = without_unwinding(PyGILState_Ensure);
  int failed = 1;
  try {
    action();
    failed = 0;
  } catch (nb::python_error& raised) {
    raised.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  }
  PyGILState_Release(before);
  return failed;
}

nb::handle functions_in(void* context) { return static_cast<PyObject*>(context); }

int call_allgather(void* context, const char* mine, rondo_reply* all) {
  return run_callback([&] {
    for (const nb::handle each : call_python(functions_in(context), nb::make_tuple(mine)))
      check(rondo_reply_add(all, text_of(each, "each result of the allgather function")));
  });
}

int set(void* context, const char* key, const char* value) {
  return run_callback([&] { call_python(functions_in(context)[0], nb::make_tuple(key, value)); });
}

int get(void* context, const char* key, rondo_reply* value) {
  return run_callback([&] {
    const nb::object found = call_python(functions_in(context)[1], nb::make_tuple(key));
    if (!found.is_none()) check(rondo_reply_add(value, text_of(found, "the result of the get function")));
  });
}

job make_job(auto make, nb::object functions = {}) {
  rondo_job* created = nullptr;
  check(make(&created));
  return {std::move(functions), {created, rondo_job_destroy}};
}

}  // namespace

owned<rondo_options> options_from(const nb::kwargs& given) {
  rondo_options* created = nullptr;
  check(rondo_options_create(&created));
  owned<rondo_options> options{created, rondo_options_destroy};
  check(rondo_options_on_idle(created, check_signals, nullptr));
  for (const auto [key, value] : given) {
    const std::string name = text_of(key, "an option's name");
    double seconds = 0;
    if (value.is_none()) continue;
    if (name == "use_environment") {
      check(rondo_options_use_environment(created, nb::bool_{value} ? 1 : 0));
    } else if (name != "timeout" && name != "liveness") {
      check(rondo_options_set_text(created, name.c_str(), text_of(value, ("the option " + name).c_str())));
    } else if (nb::try_cast(value, seconds)) {
      check(rondo_options_set_seconds(created, name.c_str(), seconds));
    } else {
      raise(RONDO_INVALID_ARGUMENT, ("rondo: the option " + name + " must be a number of seconds").c_str());
    }
  }
  return options;
}

void define_jobs(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<job>(module, "Job", "Which rank this is, of how many, and how to meet the others.")
      .def_static("detect", [] { return make_job(rondo_job_detect); })
      .def_static(
          "at",
          [](const nb::str& address, int rank, int size) {
            return make_job([&](rondo_job** created) {
              return rondo_job_at(text_of(address, "the address"), rank, size, created);
            });
          },
          "address"_a, "rank"_a, "size"_a)
      .def_static("make_id",
                  [](const nb::kwargs& options) {
                    char* id = nullptr;
                    check(rondo_job_make_id(options_from(options).get(), &id));
                    return take_text(id);
                  })
      .def_static(
          "from_id",
          [](const nb::str& id, int rank, int size) {
            return make_job(
                [&](rondo_job** created) { return rondo_job_from_id(text_of(id, "the id"), rank, size, created); });
          },
          "id"_a, "rank"_a, "size"_a)
      .def_static(
          "into",
          [](nb::handle ticket) {
            const nb::object text = nb::module_::import_("os").attr("fspath")(ticket);
            return make_job([&](rondo_job** created) { return rondo_job_into(text_of(text, "the ticket"), created); });
          },
          "ticket"_a)
      .def_static(
          "from_allgather",
          [](int rank, int size, const nb::callable& function) {
            return make_job(
                [&](rondo_job** created) {
                  return rondo_job_from_allgather(rank, size, call_allgather, function.ptr(), created);
                },
                function);
          },
          "rank"_a, "size"_a, "allgather"_a)
      .def_static(
          "from_store",
          [](int rank, int size, const nb::callable& setter, const nb::callable& getter) {
            const nb::tuple both = nb::make_tuple(setter, getter);
            return make_job(
                [&](rondo_job** created) { return rondo_job_from_store(rank, size, set, get, both.ptr(), created); },
                both);
          },
          "rank"_a, "size"_a, "set"_a, "get"_a)
      .def_prop_ro("rank", [](const job& self) { return rondo_job_rank(self.handle.get()); })
      .def_prop_ro("size", [](const job& self) { return rondo_job_size(self.handle.get()); });
}

}  // namespace rondo_python
