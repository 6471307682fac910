#include "dlpack.hpp"

#include <cstdint>

#include "arrays.hpp"

namespace rondo_python {
namespace {

// The start of a DLManagedTensorVersioned.
struct versioned_tensor {
  std::uint32_t major, minor;
  void* context;
  void (*deleter)(versioned_tensor*);
  std::uint64_t flags;
};

// An export that is a copy counts as read-only, since a result that is written there would be lost.
dlpack_export of_capsule(nb::handle capsule) {
  constexpr const char* name = "dltensor_versioned";
  constexpr std::uint64_t read_only = 1;
  constexpr std::uint64_t is_copy = 2;
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return {.source = nb::borrow(capsule), .writable = false};
  const auto* const tensor = static_cast<const versioned_tensor*>(PyCapsule_GetPointer(capsule.ptr(), name));
  return {.source = nb::borrow(capsule), .writable = (tensor->flags & (read_only | is_copy)) == 0};
}

// Returns null if the function raises an ordinary exception, which is how an object declines to export.
nb::object try_call(nb::handle function, const nb::tuple& arguments, nb::handle keywords = {}) try {
  return call_python(function, arguments, keywords);
} catch (const nb::python_error& raised) {
  if (!raised.matches(PyExc_Exception)) throw;
  return {};
}

// The module torch, if `object` is one of its tensors.
nb::handle torch_of(nb::handle object) {
  const nb::handle torch = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
  if (!torch.is_valid()) return {};
  const nb::object type = nb::getattr(torch, "Tensor", nb::none());
  return type.is_type() && PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())) != 0
             ? torch
             : nb::handle{};
}

// Rejects a conjugated or negated view: its memory does not hold its values, and DLPack cannot say so.
dlpack_export of_torch(nb::handle torch, nb::handle tensor) {
  for (const char* const method : {"is_conj", "is_neg"})
    if (call_python(tensor.attr(method), nb::tuple{}).is(Py_True))
      throw argument_error{"is a conjugated or negated view; pass a copy, as .resolve_conj().resolve_neg() makes"};
  return {.source = try_call(torch.attr("to_dlpack"), nb::make_tuple(tensor)), .writable = true};
}

}  // namespace

dlpack_export export_dlpack(nb::handle object) {
  if (PyCapsule_CheckExact(object.ptr())) return of_capsule(object);
  if (const nb::handle torch = torch_of(object)) return of_torch(torch, object);
  const nb::object method = nb::getattr(object, "__dlpack__", nb::none());
  if (method.is_none()) return {.source = nb::borrow(object), .writable = false};
  const nb::dict versioned;
  versioned["max_version"] = nb::make_tuple(1, 1);
  if (const nb::object capsule = try_call(method, nb::tuple{}, versioned)) return of_capsule(capsule);
  return {.source = try_call(method, nb::tuple{}), .writable = false};
}

}  // namespace rondo_python
