// Calling the C library from Python: without the GIL, with signals noticed, and with statuses as exceptions.
#pragma once

#include <nanobind/nanobind.h>
#include <rondo.h>

#include <chrono>
#include <cstring>
#include <memory>
#include <string>

#include "threads.hpp"

namespace rondo_python {

namespace nb = nanobind;

template <class Handle>
using owned = std::unique_ptr<Handle, void (*)(Handle*)>;

// Python code may release and retake the GIL at any time, so the call is guarded against the interpreter's exit.
inline nb::object call_python(nb::handle function, const nb::tuple& arguments, nb::handle keywords = {}) {
  nb::object result =
      nb::steal(without_unwinding([&] { return PyObject_Call(function.ptr(), arguments.ptr(), keywords.ptr()); }));
  if (!result.is_valid()) throw nb::python_error{};
  return result;
}

// rondo.Error. It is kept here, because it could not be imported while the interpreter exits.
inline nb::handle error_type;

[[noreturn]] inline void raise(rondo_status status, const char* message, const nb::list& ranks = {}) {
  stop_if_orphaned();
  if (status == RONDO_OUT_OF_MEMORY) throw std::bad_alloc{};
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(message, static_cast<Py_ssize_t>(std::strlen(message)), "replace"));
  PyErr_SetObject(error_type.ptr(), call_python(error_type, nb::make_tuple(text, status, ranks)).ptr());
  throw nb::python_error{};
}

// Raises for a failed status. An exception from a signal handler or a callback wins, since it caused the failure.
inline void check(rondo_status status) {
  if (PyErr_Occurred() != nullptr) throw nb::python_error{};
  if (status == RONDO_OK) return;
  int count = 0;
  const int* const failed_ranks = rondo_last_error_ranks(&count);
  nb::list ranks;
  for (int i = 0; i < count; ++i) ranks.append(failed_ranks[i]);
  raise(status, rondo_last_error(), ranks);
}

inline void without_gil(const auto& action) {
  PyThreadState* const thread = PyEval_SaveThread();
  const rondo_status status = action();
  reacquire_gil(thread);
  check(status);
}

// The thread in which Python runs signal handlers.
inline unsigned long main_thread = 0;

// The `on_idle` callback, which lets Ctrl-C interrupt a wait. It takes the GIL seldom, since another thread may hold
// that for milliseconds.
inline int check_signals(void* /*context*/) {
  using clock = std::chrono::steady_clock;
  static clock::time_point next;
  if (PyThread_get_thread_ident() != main_thread || clock::now() < next) return 0;
  const PyGILState_STATE before = PyGILState_Ensure();
  const bool raised = PyErr_Occurred() == nullptr && PyErr_CheckSignals() != 0;
  PyGILState_Release(before);
  next = clock::now() + std::chrono::milliseconds{50};
  return raised ? 1 : 0;
}

inline nb::str take_text(char* text) {
  const owned<char> keeper{text, rondo_text_destroy};
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "replace"));
}

}  // namespace rondo_python
