// The device policy for buffers in host memory.
#pragma once

#include <rondo/core/element.hpp>
#include <rondo/core/operators.hpp>
#include <rondo/core/reducer.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/device/cpu/custom_fold.hpp>
#include <rondo/device/cpu/fold.hpp>
#include <rondo/device/cpu/scalar_fold.hpp>

namespace rondo {
namespace device {

struct cpu {};

}  // namespace device

namespace detail {

template <class Rule>
void builtin_fold(const fold_task& task, const void* /*callable*/) {
  cpu::fold<Rule>(task, cpu::best_isa());
}

// Chooses a device's fold kernel for an element type and an operator. <rondo/device/gpu.hpp> specialises it for GPUs.
template <class Device>
struct reducers;

template <>
struct reducers<device::cpu> {
  // The result may point to `op`, which must outlive it.
  template <class T, class Op>
  static reducer of(const Op& op) {
    if constexpr (!reducible<T, Op> && opcode_of<Op> != opcode::custom && fixed_array<T>) {
      return {.kernel = fold_arrays<T, Op>,
              .callable = nullptr,
              .partial_size = array_traits<T>::length * of<array_element<T>>(op).partial_size};
    } else if constexpr (!reducible<T, Op> && cpu::has_scalar_rule<T>(opcode_of<Op>)) {
      return {.kernel = cpu::scalar_fold<T, opcode_of<Op>>, .callable = nullptr, .partial_size = sizeof(T)};
    } else if constexpr (!reducible<T, Op>) {
      refuse_to_reduce<T, Op>();
      return {};
    } else if constexpr (opcode_of<Op> == opcode::custom) {
      return {.kernel = cpu::custom_fold<T, Op>, .callable = static_cast<const void*>(&op), .partial_size = sizeof(T)};
    } else {
      using rule = cpu::rule_for<element_of<T>, opcode_of<Op>>;
      return {.kernel = builtin_fold<rule>, .callable = nullptr, .partial_size = rule::partial_size};
    }
  }

 private:
  // A built-in operator reduces arrays entry by entry.
  template <class Array, class Op>
  static void fold_arrays(const fold_task& task, const void* /*callable*/) {
    fold_task entries = task;
    entries.count *= array_traits<Array>::length;
    of<array_element<Array>>(Op{})(entries);
  }
};

}  // namespace detail
}  // namespace rondo
