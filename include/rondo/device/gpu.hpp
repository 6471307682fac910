// The reduction operators for buffers in a GPU's memory. Naming one compiles its kernels.
#pragma once

#include <rondo/device/cpu.hpp>
#include <rondo/device/gpu/vendor_runtime.hpp>

namespace rondo::detail {

template <class V>
struct reducers<gpu::policy<V>> {
  // The GPU's kernels are the result's `callable`.
  template <class T, class Op>
  static reducer of(const Op& /*op*/) {
    constexpr opcode code = opcode_of<Op>;
    static_assert(code != opcode::custom, "rondo: a buffer on a GPU takes only the built-in operators");
    if constexpr (!reducible<T, Op>) {
      refuse_to_reduce<T, Op>();
    } else if constexpr (code != opcode::custom) {
      static const gpu::device_reducer on_device{
          gpu::kernel_registry<V>::template of<gpu::rule_for<V, element_of<T>, code>>(), sizeof(T),
          cpu::rule_for<element_of<T>, code>::partial_size, code == opcode::avg};
      return {.kernel = gpu::refuse_host_fold, .callable = &on_device, .partial_size = on_device.partial_size};
    }
    return {};
  }
};

}  // namespace rondo::detail
