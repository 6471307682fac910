// The exceptions of the back end.
#pragma once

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
class call_error : public py::builtin_exception {
 public:
  call_error(rondo_status status, const std::string& message, std::vector<int> global_ranks)
      : builtin_exception{message}, status_{status}, ranks_{std::move(global_ranks)} {}

  // An exception from a signal handler stays, since it has caused the failure.
  void set_error() const override {
    ++raised;
    if (PyErr_Occurred() != nullptr) return;
    const py::object text = py::bytes{what()}.attr("decode")("utf-8", "replace");
    const py::object error = error_type(text, status_ == RONDO_OUT_OF_MEMORY ? RONDO_OTHER : status_, ranks_);
    PyErr_SetObject(error_type.ptr(), error.ptr());
  }

  // How many have reached the program, from any group.
  static inline std::atomic<std::uint64_t> raised = 0;

 private:
  rondo_status status_;
  std::vector<int> ranks_;
};

}  // namespace rondo_torch
