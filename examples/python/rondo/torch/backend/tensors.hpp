// Tensors as rondo takes them: with their values in order in one run of memory. Others go through a copy, so ranks may
// differ in memory format.
#pragma once

#include <ATen/ATen.h>
#include <ATen/EmptyTensor.h>

#include <cstdint>
#include <vector>

#include "errors.hpp"

namespace rondo_torch {

using tensor_list = std::vector<at::Tensor>;
using count_list = std::vector<std::uint64_t>;

inline rondo_type type_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kChar: return RONDO_INT8;
    case at::kShort: return RONDO_INT16;
    case at::kInt: return RONDO_INT32;
    case at::kLong: return RONDO_INT64;
    case at::kBool:
    case at::kByte: return RONDO_UINT8;
    case at::kUInt16: return RONDO_UINT16;
    case at::kUInt32: return RONDO_UINT32;
    case at::kUInt64: return RONDO_UINT64;
    case at::kHalf: return RONDO_FLOAT16;
    case at::kBFloat16: return RONDO_BFLOAT16;
    case at::kFloat: return RONDO_FLOAT32;
    case at::kDouble: return RONDO_FLOAT64;
    case at::kComplexFloat: return RONDO_COMPLEX64;
    case at::kComplexDouble: return RONDO_COMPLEX128;
    case at::kFloat8_e4m3fn: return RONDO_FLOAT8_E4M3;
    case at::kFloat8_e5m2: return RONDO_FLOAT8_E5M2;
    default: return RONDO_BYTE;
  }
}

inline rondo_c::buffer buffer_of(const at::Tensor& flat) {
  return {flat.data_ptr(), static_cast<std::uint64_t>(flat.numel()), type_of(flat), flat.itemsize()};
}

// Messages have no element type, as with Gloo.
inline rondo_c::buffer bytes_of(const at::Tensor& flat) { return {flat.data_ptr(), flat.nbytes()}; }

inline bool is_flat(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

// The tensor itself, or a copy.
inline at::Tensor flat(const at::Tensor& tensor) {
  return is_flat(tensor) ? tensor : tensor.resolve_conj().resolve_neg().contiguous();
}

// The tensor itself, or room for its values.
inline at::Tensor room_for(const at::Tensor& tensor) {
  return is_flat(tensor) ? tensor : at::empty(tensor.sizes(), tensor.options());
}

// A tensor that the host's other ranks read in place, if it is in host memory.
inline at::Tensor shared_tensor(std::int64_t elements, const at::TensorOptions& options) {
  if (!options.device().is_cpu() || options.pinned_memory() || elements <= 0) return at::empty({elements}, options);
  void* const memory =
      library.allocate(at::detail::computeStorageNbytesContiguous({elements}, options.dtype().itemsize()));
  TORCH_CHECK_WITH(OutOfMemoryError, memory != nullptr, "rondo: there is no memory for ", elements, " elements");
  return at::from_blob(memory, {elements}, library.free, options);
}

inline void store(const at::Tensor& target, const at::Tensor& result) {
  if (!target.is_same(result)) target.copy_(result);
}

inline count_list counts_of(at::TensorList tensors) {
  count_list counts;
  for (const at::Tensor& each : tensors) counts.push_back(static_cast<std::uint64_t>(each.numel()));
  return counts;
}

inline at::Tensor room_for_all(at::TensorList tensors) {
  std::int64_t total = 0;
  for (const at::Tensor& each : tensors) total += each.numel();
  return at::empty({total}, tensors[0].options());
}

// Calls `visit` with each tensor and its part of `whole`.
void for_each_part(at::TensorList tensors, const at::Tensor& whole, auto visit) {
  std::int64_t start = 0;
  for (const at::Tensor& each : tensors) {
    visit(each, whole.narrow(0, start, each.numel()).view(each.sizes()));
    start += each.numel();
  }
}

inline at::Tensor joined(at::TensorList tensors) {
  if (tensors.size() == 1) return flat(tensors[0]);
  at::Tensor whole = room_for_all(tensors);
  for_each_part(tensors, whole, [](const at::Tensor& each, const at::Tensor& part) { part.copy_(each); });
  return whole;
}

inline void store_all(at::TensorList targets, const at::Tensor& whole) { for_each_part(targets, whole, store); }

}  // namespace rondo_torch
