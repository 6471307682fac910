// A Python object's memory, through the buffer protocol or DLPack, held for as long as a call uses it.
#pragma once

#include <nanobind/ndarray.h>

#include <call.hpp>
#include <stdexcept>

#include "interpreter.hpp"

namespace rondo_python {

// What is wrong with an argument.
struct argument_error : std::runtime_error {
  using runtime_error::runtime_error;
};

class array {
 public:
  array() = default;
  array(const array&) = delete;
  array& operator=(const array&) = delete;
  ~array() { PyBuffer_Release(&view_); }

  // Call it only once. `name` is the argument's, for error messages.
  void hold(nb::handle object, const char* name);

  rondo_c::buffer memory;
  bool held = false, writable = true, boolean = false;

 private:
  bool hold_buffer(nb::handle object);
  bool hold_tensor(nb::handle object);
  bool hold_bfloat16(nb::handle object);

  Py_buffer view_{};
  nb::ndarray<nb::ro> tensor_;
};

}  // namespace rondo_python
