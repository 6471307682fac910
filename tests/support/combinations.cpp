#include "support/combinations.hpp"

#include <algorithm>
#include <complex>
#include <rondo/util/text.hpp>
#include <span>

// The typed calls below compile every kernel anyway, so the table of the dynamic calls costs nothing more here.
template struct rondo::detail::kernel_table<rondo::device::cpu>;

namespace test {
namespace {

template <class T, const auto& Operator>
combination combine(oracle::type type, oracle::op op) {
  using namespace rondo::detail;
  constexpr opcode code = opcode_of<std::remove_cvref_t<decltype(Operator)>>;
  using rule = cpu::rule_for<T, code>;
  return {type,
          op,
          text(opcode_names.at(static_cast<std::size_t>(code)), " of ",
               datatype_names.at(static_cast<std::size_t>(datatype_of<T>))),
          sizeof(T),
          alignof(T),
          rule::partial_size,
          datatype_of<T>,
          code,
          [](rondo::communicator& world, const std::byte* in, std::byte* out, std::size_t count) {
            world.allreduce(std::span{reinterpret_cast<const T*>(in), count},
                            std::span{reinterpret_cast<T*>(out), count}, Operator);
          },
          cpu::fold<rule>};
}

template <class T>
void add_combinations(std::vector<combination>& all, oracle::type type) {
  using oracle::op;
  all.push_back(combine<T, rondo::sum>(type, op::sum));
  all.push_back(combine<T, rondo::prod>(type, op::prod));
  if constexpr (!requires(T x) { x.imag(); }) {
    all.push_back(combine<T, rondo::min>(type, op::min));
    all.push_back(combine<T, rondo::max>(type, op::max));
  }
  if constexpr (std::is_integral_v<T>) {
    all.push_back(combine<T, rondo::bit_and>(type, op::bit_and));
    all.push_back(combine<T, rondo::bit_or>(type, op::bit_or));
    all.push_back(combine<T, rondo::bit_xor>(type, op::bit_xor));
  } else {
    all.push_back(combine<T, rondo::avg>(type, op::avg));
  }
}

}  // namespace

const std::vector<combination>& combinations() {
  static const std::vector<combination> every = [] {
    using oracle::type;
    std::vector<combination> all;
    add_combinations<std::int8_t>(all, type::i8);
    add_combinations<std::int16_t>(all, type::i16);
    add_combinations<std::int32_t>(all, type::i32);
    add_combinations<std::int64_t>(all, type::i64);
    add_combinations<std::uint8_t>(all, type::u8);
    add_combinations<std::uint16_t>(all, type::u16);
    add_combinations<std::uint32_t>(all, type::u32);
    add_combinations<std::uint64_t>(all, type::u64);
    add_combinations<rondo::float16>(all, type::f16);
    add_combinations<rondo::bfloat16>(all, type::bf16);
    add_combinations<float>(all, type::f32);
    add_combinations<double>(all, type::f64);
    add_combinations<std::complex<float>>(all, type::c64);
    add_combinations<std::complex<double>>(all, type::c128);
    add_combinations<rondo::float8_e4m3>(all, type::e4m3);
    add_combinations<rondo::float8_e5m2>(all, type::e5m2);
    return all;
  }();
  return every;
}

const combination& combination_of(oracle::type type, oracle::op op) {
  return *std::ranges::find_if(combinations(), [&](const combination& c) { return c.type == type && c.op == op; });
}

}  // namespace test
