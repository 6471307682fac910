// A Python object's memory, through the buffer protocol, DLPack or the CUDA array interface, held for as long as a call
// uses it.
#pragma once

#include <nanobind/ndarray.h>

#include <call.hpp>
#include <cstdint>
#include <optional>
#include <stdexcept>

#include "array_order.hpp"
#include "interpreter.hpp"

namespace rondo_python {

// What is wrong with an argument.
struct argument_error : std::runtime_error {
  using runtime_error::runtime_error;
};

inline constexpr const char* not_contiguous =
    "is not C-contiguous, nor in Fortran order; pass a copy, as numpy.ascontiguousarray or .contiguous() makes";

inline array_order contiguous(std::optional<array_order> order) {
  if (!order) throw argument_error{not_contiguous};
  return *order;
}

// The module rondo._outputs. It is kept here, because it could not be imported while the interpreter exits.
inline nb::handle outputs_module;

// The handle of the stream that a call is on, or nothing.
using stream_choice = std::optional<std::uintptr_t>;

struct gpu_place {
  rondo_gpu vendor = RONDO_LOADED_GPU;
  int device = RONDO_CURRENT_DEVICE;
};

class array {
 public:
  array() = default;
  array(const array&) = delete;
  array& operator=(const array&) = delete;
  ~array() { PyBuffer_Release(&view_); }

  // Call it only once. `name` is the argument's, for error messages. An array on a GPU is asked to order its
  // pending work before `stream`, or without one before the default stream.
  void hold(nb::handle object, const char* name, stream_choice stream);

  // Releases `object`, which it holds in host memory, and holds a copy of it in C order.
  void hold_copy_in_c_order(nb::handle object);

  // The same as `hold` by the buffer protocol alone. Returns false if the object does not support that.
  bool hold_buffer(nb::handle object);

  // Asks again for that order, since a batch runs some time after its calls were added.
  void follow_pending_work(stream_choice stream);

  rondo_c::buffer memory;
  array_order order = c_order;
  bool held = false, writable = true, boolean = false;
  std::optional<gpu_place> gpu;  // unset in host memory
  stream_choice pending_on;      // a stream that must finish first, since the array cannot make another wait

 private:
  bool hold_tensor(nb::handle object, stream_choice stream, std::string& declined);
  bool hold_cuda_array(nb::handle object, stream_choice stream);
  bool hold_short_floats(nb::handle object);

  Py_buffer view_{};
  nb::ndarray<nb::ro> tensor_;
  nb::object on_gpu_;  // the array itself, if that is where it lies
};

}  // namespace rondo_python
