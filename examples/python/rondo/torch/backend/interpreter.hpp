// What the back end needs of Python in the middle of a call, which torch makes without the GIL.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "interface.hpp"

namespace rondo_torch {

// These three are set once, before the first group is made.
inline interface library{};
inline py::handle exception_class_for;  // in rondo/torch/_raising.py
inline std::string torch_folder;

// For code that blocks, and that a destructor may reach with or without the GIL.
class released_gil {
 public:
  released_gil() {
    if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) released_.emplace();
  }

 private:
  std::optional<py::gil_scoped_release> released_;
};

// Whether a signal handler has raised an exception on this thread, which the present call must then pass on.
inline bool was_interrupted() {
  const py::gil_scoped_acquire gil;
  return PyErr_Occurred() != nullptr;
}

// Finds the line of the program that makes a call. The GIL guards its fields.
class call_site_finder {
 public:
  // The innermost frame outside torch and torchft. Null on a thread that runs no Python.
  static const rondo_c::call_site* find() {
    if (PyGILState_GetThisThreadState() == nullptr) return nullptr;
    static auto* const finder = new call_site_finder;  // rondo keeps pointers into it until the process ends
    const py::gil_scoped_acquire gil;
    auto frame = py::reinterpret_borrow<py::object>(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
    while (frame) {
      auto* const raw = reinterpret_cast<PyFrameObject*>(frame.ptr());
      const auto code = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetCode(raw)));
      if (source_file& file = finder->file_of(code); !file.is_torchs) return file.site_at(PyFrame_GetLineNumber(raw));
      frame = py::reinterpret_steal<py::object>(reinterpret_cast<PyObject*>(PyFrame_GetBack(raw)));
    }
    return nullptr;
  }

 private:
  struct source_file {
    py::object key;  // keeps its address from being reused
    std::string name;
    bool is_torchs = false;
    std::map<int, rondo_c::call_site> sites;

    const rondo_c::call_site* site_at(int line) {
      const rondo_c::call_site site{name.c_str(), "", static_cast<unsigned>(std::max(line, 0)), 0};
      return &sites.try_emplace(line, site).first->second;
    }
  };

  source_file& file_of(const py::object& code) {
    PyObject* const name = reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename;
    if (const auto known = files_.find(name); known != files_.end()) return known->second;
    const auto encoded = py::reinterpret_steal<py::bytes>(PyUnicode_AsEncodedString(name, "utf-8", "backslashreplace"));
    const std::string text = encoded;
    const bool is_torchs = text.starts_with(torch_folder) || text.find("/torchft/") != std::string::npos;
    return files_[name] = {py::reinterpret_borrow<py::object>(name), text, is_torchs, {}};
  }

  std::unordered_map<PyObject*, source_file> files_;
};

}  // namespace rondo_torch
