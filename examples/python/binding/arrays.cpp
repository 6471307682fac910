#include "arrays.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <string_view>

#include "cuda_array.hpp"
#include "dlpack.hpp"

namespace rondo_python {
namespace {

// The type from `narrowest` to `widest` whose size is `bytes`, or else RONDO_BYTE. Each is twice the size of the last.
rondo_type by_size(rondo_type narrowest, rondo_type widest, std::uint64_t narrowest_bytes, std::uint64_t bytes) {
  const rondo_type found = narrowest + std::countr_zero(bytes) - std::countr_zero(narrowest_bytes);
  return std::has_single_bit(bytes) && found >= narrowest && found <= widest ? found : RONDO_BYTE;
}

// `format` is as the struct module has it. Big-endian numbers and records can be moved, but not reduced.
rondo_type type_of(std::string_view format, std::uint64_t bytes) {
  const auto among = [&](std::string_view codes) {
    return format.size() == 1 && codes.find(format[0]) != std::string_view::npos;
  };
  if (among("fd")) return by_size(RONDO_FLOAT32, RONDO_FLOAT64, 4, bytes);
  if (among("bhilqn")) return by_size(RONDO_INT8, RONDO_INT64, 1, bytes);
  if (among("BHILQN?")) return by_size(RONDO_UINT8, RONDO_UINT64, 1, bytes);
  if (format == "Zf" || format == "Zd" || among("FD")) return by_size(RONDO_COMPLEX64, RONDO_COMPLEX128, 8, bytes);
  return among("e") ? RONDO_FLOAT16 : RONDO_BYTE;
}

// Whether the elements hold pointers. Field names, which stand between colons in the format, are skipped.
bool has_references(std::string_view format) {
  bool in_name = false;
  for (const char code : format) {
    in_name = in_name != (code == ':');
    if (!in_name && (code == 'O' || code == '&' || code == 'P')) return true;
  }
  return false;
}

rondo_type type_of(nb::dlpack::dtype type, std::uint64_t bytes) {
  using code = nb::dlpack::dtype_code;
  constexpr std::uint8_t float8_e4m3fn = 10;  // codes of DLPack 1.1
  constexpr std::uint8_t float8_e5m2 = 12;
  if (type.lanes != 1) return RONDO_BYTE;
  if (type.code == float8_e4m3fn && bytes == 1) return RONDO_FLOAT8_E4M3;
  if (type.code == float8_e5m2 && bytes == 1) return RONDO_FLOAT8_E5M2;
  switch (static_cast<code>(type.code)) {
    case code::Int: return by_size(RONDO_INT8, RONDO_INT64, 1, bytes);
    case code::UInt:
    case code::Bool: return by_size(RONDO_UINT8, RONDO_UINT64, 1, bytes);
    case code::Float: return bytes == 2 ? RONDO_FLOAT16 : by_size(RONDO_FLOAT32, RONDO_FLOAT64, 4, bytes);
    case code::Bfloat: return bytes == 2 ? RONDO_BFLOAT16 : RONDO_BYTE;
    case code::Complex: return by_size(RONDO_COMPLEX64, RONDO_COMPLEX128, 8, bytes);
    default: return RONDO_BYTE;
  }
}

// Pinned memory counts as the host's, and managed memory as any GPU's.
std::optional<gpu_place> place_of(const nb::ndarray<nb::ro>& tensor) {
  switch (tensor.device_type()) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
    case nb::device::rocm_host::value: return std::nullopt;
    case nb::device::cuda::value: return gpu_place{RONDO_CUDA, tensor.device_id()};
    case nb::device::cuda_managed::value: return gpu_place{RONDO_CUDA};
    case nb::device::rocm::value: return gpu_place{RONDO_HIP, tensor.device_id()};
    default: throw argument_error{"is neither in host memory nor on a CUDA or ROCm GPU"};
  }
}

array_order tensor_order(const nb::ndarray<nb::ro>& tensor) {
  if (tensor.size() == 0) return c_order;
  return contiguous(order_of(
      tensor.ndim(), [&](std::size_t axis) { return tensor.shape(axis); },
      [&](std::size_t axis) { return tensor.stride(axis); }, 1));
}

array_order buffer_order(const Py_buffer& view) {
  if (PyBuffer_IsContiguous(&view, 'C') != 0) return c_order;
  if (view.strides == nullptr || view.suboffsets != nullptr) throw argument_error{not_contiguous};
  return contiguous(order_of(
      static_cast<std::size_t>(view.ndim), [&](std::size_t axis) { return view.shape[axis]; },
      [&](std::size_t axis) { return view.strides[axis]; }, static_cast<std::uint64_t>(view.itemsize)));
}

rondo_c::buffer memory_of(const nb::ndarray<nb::ro>& tensor) {
  const unsigned bits = tensor.dtype().bits * tensor.dtype().lanes;
  if (bits % 8 != 0) throw argument_error{"has elements of less than whole bytes"};
  return {tensor.data(), tensor.size(), type_of(tensor.dtype(), bits / 8), bits / 8};
}

// CuPy also offers managed memory through the buffer protocol, and with a wrong length. A static type cannot change, so
// NumPy's is asked only once.
bool is_gpu_type(PyTypeObject* type) {
  static std::atomic<PyTypeObject*> known_host_type = nullptr;
  if (type == known_host_type.load(std::memory_order_relaxed)) return false;
  if (nb::hasattr(reinterpret_cast<PyObject*>(type), "__cuda_array_interface__")) return true;
  if ((PyType_GetFlags(type) & Py_TPFLAGS_HEAPTYPE) == 0) known_host_type.store(type, std::memory_order_relaxed);
  return false;
}

// That interface calls the two default streams 1 and 2, and a call on no stream follows both.
stream_choice stream_to_finish(const cuda_array& given, stream_choice stream) {
  if (!given.stream) return {};
  const bool is_followed = stream ? *given.stream == std::max<std::uintptr_t>(*stream, 1) : *given.stream <= 2;
  return is_followed ? std::nullopt : given.stream;
}

}  // namespace

void array::follow_pending_work(stream_choice stream) {
  if (!gpu) return;
  if (tensor_.is_valid()) {
    export_dlpack(on_gpu_, stream);
  } else if (const std::optional<cuda_array> given = read_cuda_array(on_gpu_)) {
    pending_on = stream_to_finish(*given, stream);
  }
}

void array::hold(nb::handle object, const char* name, stream_choice stream) {
  try {
    std::string declined;
    if (!hold_buffer(object) && !hold_tensor(object, stream, declined) && !hold_cuda_array(object, stream) &&
        !hold_short_floats(object))
      throw argument_error{
          std::string{"is a "} + nb::inst_name(object).c_str() +
          " that gives its memory through neither the buffer protocol nor DLPack nor the CUDA array interface" +
          declined};
    const std::uint64_t alignment =
        memory.type == RONDO_BYTE
            ? 1
            : memory.element_size / (memory.type == RONDO_COMPLEX64 || memory.type == RONDO_COMPLEX128 ? 2 : 1);
    if (memory.count != 0 && (reinterpret_cast<std::uintptr_t>(memory.data) & (alignment - 1)) != 0)
      throw argument_error{"is not aligned for its elements; pass a copy"};
    held = true;
  } catch (const argument_error& reason) {
    throw argument_error{std::string{name} + " " + reason.what()};
  }
}

void array::hold_copy_in_c_order(nb::handle object) {
  nb::object copy;
  try {
    copy = call_python(outputs_module.attr("in_c_order"), nb::make_tuple(object));
  } catch (const nb::python_error& raised) {
    if (!raised.matches(PyExc_Exception)) throw;
    throw argument_error{std::string{"data is in Fortran order, and copying it to C order failed with "} +
                         nb::repr(raised.value()).c_str()};
  }
  PyBuffer_Release(&view_);
  tensor_ = {};
  hold(copy, "data", {});
}

bool array::hold_buffer(nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0 || is_gpu_type(Py_TYPE(object.ptr()))) return false;
  if (PyObject_GetBuffer(object.ptr(), &view_, PyBUF_FULL_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  std::string_view format = view_.format != nullptr ? view_.format : "B";
  if (format.starts_with('@') || format.starts_with('=') || format.starts_with('<')) format.remove_prefix(1);
  order = buffer_order(view_);
  if (has_references(format)) throw argument_error{"holds Python objects; use the call whose name ends in _object"};
  const auto each = static_cast<std::uint64_t>(view_.itemsize);
  memory = {view_.buf, each == 0 ? 0 : static_cast<std::uint64_t>(view_.len) / each, type_of(format, each), each};
  writable = view_.readonly == 0;
  boolean = format == "?";
  return true;
}

bool array::hold_tensor(nb::handle object, stream_choice stream, std::string& declined) {
  const dlpack_export given = export_dlpack(object, stream);
  if (!given.refusal.empty()) declined = "; its export failed with " + given.refusal;
  if (given.source.is(object) && is_gpu_type(Py_TYPE(object.ptr()))) return false;  // the cast would take its buffer
  if (!given.source.is_valid() || !nb::try_cast(given.source, tensor_, false) || !tensor_.is_valid()) return false;
  order = tensor_order(tensor_);
  memory = memory_of(tensor_);
  gpu = place_of(tensor_);
  if (gpu) on_gpu_ = nb::borrow(object);
  writable = given.writable;

  // CuPy before version 13.4 has only the form of DLPack that cannot say so.
  if (const std::optional<cuda_array> other = gpu && !writable ? read_cuda_array(object) : std::nullopt)
    writable = other->writable && other->memory.data == memory.data;
  boolean = tensor_.dtype() == nb::dtype<bool>();
  return true;
}

// CuPy has this interface under ROCm too, so it does not tell the vendor.
bool array::hold_cuda_array(nb::handle object, stream_choice stream) {
  const std::optional<cuda_array> given = read_cuda_array(object);
  if (!given) return false;
  on_gpu_ = nb::borrow(object);
  memory = given->memory;
  order = given->order;
  writable = given->writable;
  boolean = given->boolean;
  gpu.emplace();
  pending_on = stream_to_finish(*given, stream);
  return true;
}

// NumPy's short floats come from ml_dtypes, and support neither the buffer protocol nor DLPack.
bool array::hold_short_floats(nb::handle object) {
  struct short_float {
    const char *name, *same_size;
    rondo_type type;
  };
  constexpr std::array<short_float, 3> known{{{"bfloat16", "uint16", RONDO_BFLOAT16},
                                              {"float8_e4m3fn", "uint8", RONDO_FLOAT8_E4M3},
                                              {"float8_e5m2", "uint8", RONDO_FLOAT8_E5M2}}};
  const nb::object name = nb::getattr(nb::getattr(object, "dtype", nb::none()), "name", nb::none());
  const auto* const found =
      std::ranges::find_if(known, [&](const short_float& each) { return name.equal(nb::str{each.name}); });
  if (found == known.end() || !nb::hasattr(object, "view") || !hold_buffer(object.attr("view")(found->same_size)))
    return false;
  memory.type = found->type;
  return true;
}

}  // namespace rondo_python
