// What the torch back end, which is compiled on the user's machine, gets from this module.
#pragma once

#include "interpreter.hpp"

namespace rondo_python {

void define_extension_interface(nb::module_& module);

}  // namespace rondo_python
