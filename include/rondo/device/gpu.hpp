// What the face needs of a GPU's memory: its operators, and whether a buffer is in it.
#pragma once

#include <rondo/core/arg_error.hpp>
#include <rondo/device/cpu.hpp>
#include <rondo/device/gpu/kernels.hpp>
#include <rondo/device/gpu/vendor.hpp>

namespace rondo::detail {

namespace gpu {

inline arg_error flaw_in_home(int home, int device) {
  if (home == on_the_host) return {"a buffer is in host memory, but must be on GPU #", static_cast<unsigned>(device)};
  if (home == on_any_device || home == device) return {};
  return {"a buffer is on GPU #, but must be on GPU #", static_cast<unsigned>(home), static_cast<unsigned>(device)};
}

}  // namespace gpu

template <class V>
struct reducers<gpu::policy<V>> {
  template <class T, class Op>
  static reducer of(const Op& op) {
    constexpr opcode code = opcode_of<Op>;
    static_assert(code != opcode::custom, "rondo: a buffer on a GPU takes only the built-in operators");
    reducer fold = reducers<device::cpu>::of<T>(op);
    if constexpr (code != opcode::custom && reducible<T, Op>) {
      static const gpu::device_reducer<V> on_device{
          gpu::kernel_set<V>::template of<gpu::rule_for<V, element_of<T>, code>>(), sizeof(T), fold.partial_size,
          code == opcode::avg};
      fold.callable = &on_device;
    }
    return fold;
  }
};

}  // namespace rondo::detail
