// Asking an object for its memory through DLPack, and whether a result may be written there.
#pragma once

#include <string>

#include "arrays.hpp"

namespace rondo_python {

struct dlpack_export {
  nb::object source;  // a capsule; or the object itself, if it has no method that gives one
  bool writable = false;
  std::string refusal{};  // what the object raised, if `source` is null
};

// Before version 1.0 DLPack could not say that memory is read-only, and JAX and TensorFlow export their immutable
// arrays in that form. So memory is writable only if its owner says so, or is PyTorch, whose tensors all are.
dlpack_export export_dlpack(nb::handle object, stream_choice stream);

}  // namespace rondo_python
