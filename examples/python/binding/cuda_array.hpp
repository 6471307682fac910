// Reading the CUDA array interface, by which Numba, CuPy and others describe GPU memory.
#pragma once

#include <call.hpp>
#include <cstdint>
#include <optional>

#include "array_order.hpp"
#include "interpreter.hpp"

namespace rondo_python {

struct cuda_array {
  rondo_c::buffer memory;
  array_order order;
  bool writable, boolean;
  std::optional<std::uintptr_t> stream;  // on which work on the memory may be pending
};

// Nothing if the object has no such interface.
std::optional<cuda_array> read_cuda_array(nb::handle object);

}  // namespace rondo_python
