// The exceptions of the back end.
#pragma once

#include <torch/csrc/Exceptions.h>

#include <atomic>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "interpreter.hpp"

namespace rondo_torch {

// What is wrong with a call's arguments.
struct argument_error : std::runtime_error {
  using runtime_error::runtime_error;
};

void require(bool holds, const auto&... complaint) {
  if (!holds) throw argument_error{c10::str(complaint...)};
}

// A failure as the library reports it, with ranks in the group's numbering.
struct library_error : std::runtime_error {
  library_error(rondo_status kind, const std::string& message, std::vector<int> at_fault = {})
      : runtime_error{message}, status{kind}, members{std::move(at_fault)} {}

  rondo_status status;
  std::vector<int> members;
};

inline void check(rondo_status status) {
  if (status == RONDO_OK) return;
  int count = 0;
  const int* const ranks = library.last_error_ranks(&count);
  throw library_error{status, library.last_error(), {ranks, ranks + count}};
}

// A failure as the program gets it. All of torch's bindings let this base class choose its Python exception, so it
// arrives as a rondo.Error through a future or `backward()` too.
class call_error : public torch::PyTorchError {
 public:
  call_error(rondo_status status, const std::string& message, std::vector<int> global_ranks)
      : PyTorchError{message}, status_{status}, ranks_{std::move(global_ranks)} {}

  PyObject* python_type() override {
    ++raised;
    py::object interruption = py::none{};
    if (PyErr_Occurred() != nullptr) interruption = py::error_already_set{}.value();
    static auto* const latest = new py::object;  // torch only borrows it
    *latest = exception_class_for(py::bytes{what()}, status_, ranks_, interruption);
    return latest->ptr();
  }

  // How many have reached the program, from any group.
  static inline std::atomic<std::uint64_t> raised = 0;

 private:
  rondo_status status_;
  std::vector<int> ranks_;
};

}  // namespace rondo_torch
