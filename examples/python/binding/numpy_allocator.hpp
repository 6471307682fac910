// Lets NumPy take its arrays' memory from rondo's allocator.
#pragma once

#include "interpreter.hpp"

namespace rondo_python {

void define_numpy_allocator(nb::module_& module);

}  // namespace rondo_python
