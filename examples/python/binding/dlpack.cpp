#include "dlpack.hpp"

#include <nanobind/stl/pair.h>

#include <algorithm>
#include <cstdint>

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

// The source is null if the function raises an ordinary exception, which is how an object declines to export.
dlpack_export try_call(nb::handle function, const nb::tuple& arguments, nb::handle keywords = {}) try {
  return {.source = call_python(function, arguments, keywords), .writable = false};
} catch (const nb::python_error& raised) {
  if (!raised.matches(PyExc_Exception)) throw;
  return {.source = {}, .writable = false, .refusal = nb::repr(raised.value()).c_str()};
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

// The keywords that make an array on a GPU order its pending work before the call's stream. DLPack calls the default
// stream 1 under CUDA, and 0 under ROCm.
nb::dict stream_keywords(nb::handle object, stream_choice stream) {
  nb::dict keywords;
  const nb::object method = nb::getattr(object, "__dlpack_device__", nb::none());
  const nb::object device = method.is_none() ? nb::object{} : try_call(method, nb::tuple{}).source;
  std::pair<int, int> place{};
  if (!device.is_valid() || !nb::try_cast(device, place)) return keywords;
  if (place.first == nb::device::rocm::value) keywords["stream"] = stream.value_or(0);
  if (place.first == nb::device::cuda::value || place.first == nb::device::cuda_managed::value)
    keywords["stream"] = std::max<std::uintptr_t>(stream.value_or(0), 1);
  return keywords;
}

// Rejects a conjugated or negated view: its memory does not hold its values, and DLPack cannot say so.
dlpack_export of_torch(nb::handle torch, nb::handle tensor, stream_choice stream) {
  for (const char* const method : {"is_conj", "is_neg"})
    if (call_python(tensor.attr(method), nb::tuple{}).is(Py_True))
      throw argument_error{"is a conjugated or negated view; pass a copy, as .resolve_conj().resolve_neg() makes"};
  dlpack_export given{};
  if (tensor.attr("is_cuda").is(Py_True)) {
    const nb::object detached = call_python(tensor.attr("detach"), nb::tuple{});
    given = try_call(detached.attr("__dlpack__"), nb::tuple{}, stream_keywords(tensor, stream));
    if (!given.source.is_valid()) throw argument_error{"is a tensor that torch does not export: " + given.refusal};
  } else {
    given = try_call(torch.attr("to_dlpack"), nb::make_tuple(tensor));
  }
  given.writable = true;
  return given;
}

}  // namespace

dlpack_export export_dlpack(nb::handle object, stream_choice stream) {
  if (PyCapsule_CheckExact(object.ptr())) return of_capsule(object);
  if (const nb::handle torch = torch_of(object)) return of_torch(torch, object, stream);
  const nb::object method = nb::getattr(object, "__dlpack__", nb::none());
  if (method.is_none()) return {.source = nb::borrow(object), .writable = false};
  const nb::dict keywords = stream_keywords(object, stream);
  keywords["max_version"] = nb::make_tuple(1, 1);
  if (const nb::object capsule = try_call(method, nb::tuple{}, keywords).source) return of_capsule(capsule);
  nb::del(keywords["max_version"]);
  return try_call(method, nb::tuple{}, keywords);
}

}  // namespace rondo_python
