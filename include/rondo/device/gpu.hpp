// The reduction operators for buffers in a GPU's memory. Naming one compiles its kernels.
#pragma once

#include <rondo/device/cpu.hpp>
#include <rondo/device/gpu/vendor_runtime.hpp>

namespace rondo::detail {

template <class V>
struct reducers<gpu::policy<V>> {
  // The CPU's reducer, which folds data that is staged through the host, with the GPU's kernels as its `callable`.
  template <class T, class Op>
  static reducer of(const Op& op) {
    constexpr opcode code = opcode_of<Op>;
    static_assert(code != opcode::custom, "rondo: a buffer on a GPU takes only the built-in operators");
    reducer fold = reducers<device::cpu>::of<T>(op);
    if constexpr (code != opcode::custom && reducible<T, Op>) {
      static const gpu::device_reducer on_device{
          gpu::kernel_registry<V>::template of<gpu::rule_for<V, element_of<T>, code>>(), sizeof(T), fold.partial_size,
          code == opcode::avg};
      fold.callable = &on_device;
    }
    return fold;
  }
};

}  // namespace rondo::detail
