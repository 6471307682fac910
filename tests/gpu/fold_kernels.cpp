// Every fold kernel and nothing else, for reading what a vendor's compiler makes of them.
#include <rondo/device/gpu/fold_kernels.hpp>
#include <vector>

namespace {

using namespace rondo::detail;
using vendor = rondo::detail::gpu::vendor_of<rondo::device::gpu>;
using kernel_list = std::vector<void (*)(gpu::fold_args)>;

template <class T, opcode... Ops>
void add(kernel_list& all) {
  (all.push_back(gpu::fold_kernel<vendor, gpu::rule_for<vendor, T, Ops>>), ...);
}

template <class T>
void add_all(kernel_list& all) {
  add<T, opcode::sum, opcode::prod>(all);
  if constexpr (!is_complex(datatype_of<T>)) add<T, opcode::min, opcode::max>(all);
  if constexpr (is_integer(datatype_of<T>)) add<T, opcode::bit_and, opcode::bit_or, opcode::bit_xor>(all);
}

}  // namespace

int main() {
  kernel_list all;
  std::apply([&](auto... each) { (add_all<decltype(each)>(all), ...); }, element_types{});
  return all.empty() ? 1 : 0;
}
