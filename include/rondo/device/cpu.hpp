// The device policy for buffers in host memory.
#pragma once

#include <rondo/core/element.hpp>
#include <rondo/core/operators.hpp>
#include <rondo/core/reducer.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/device/cpu/custom_fold.hpp>
#include <rondo/device/cpu/fold.hpp>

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
    if constexpr (!reducible<T, Op>) {
      refuse_to_reduce<T, Op>();
      return {};
    } else if constexpr (opcode_of<Op> == opcode::custom) {
      return {.kernel = cpu::custom_fold<T, Op>, .callable = static_cast<const void*>(&op), .partial_size = sizeof(T)};
    } else {
      using rule = cpu::rule_for<element_of<T>, opcode_of<Op>>;
      return {.kernel = builtin_fold<rule>, .callable = nullptr, .partial_size = rule::partial_size};
    }
  }
};

}  // namespace detail
}  // namespace rondo
