// Element types and operators as run-time values, for language bindings. Every call takes these spans in place of
// buffers, and `dynamic::op` in place of an operator. Using one for a reduction compiles every kernel.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <rondo/api/calls.hpp>
#include <tuple>
#include <utility>

namespace rondo {
namespace dynamic {

// int8 to int64, uint8 to uint64, float16, bfloat16, float32, float64, complex64, complex128, float8_e4m3 and
// float8_e5m2.
using type = detail::datatype;

// sum, prod, min, max, avg, bit_and, bit_or and bit_xor.
using op = detail::opcode;

// An operator of the program's own: {combine, context, element_size}. `combine(context, left, right, count)` sets
// right[i] to left[i] op right[i], where `left` comes from the lower ranks.
using user_op = detail::array_operator;

template <class T>
inline constexpr type type_of = detail::datatype_of<T>;

// Zero for a value that names no number.
constexpr std::size_t size_of(type element) {
  constexpr auto sizes = std::apply([](auto... all) { return std::array{sizeof all...}; }, detail::element_types{});
  return element < type::opaque ? sizes[static_cast<std::size_t>(element)] : 0;
}

// `elements` of one type, or of `element_size` bytes each for calls that only move data.
template <class Void>
struct basic_span : detail::buffer_view {
  basic_span(Void* first, std::uint64_t elements, dynamic::type element)
      : buffer_view{first, elements, element, size_of(element)} {}
  basic_span(Void* first, std::uint64_t elements, std::size_t bytes_each)
      : buffer_view{first, elements, dynamic::type::opaque, bytes_each} {}

  // NOLINTNEXTLINE(*-explicit-*): as std::span converts
  template <std::same_as<void> Writable>
  basic_span(const basic_span<Writable>& other) : buffer_view{other} {}

 private:
  using buffer_view::bytes;
  using buffer_view::layout;
};

using span = basic_span<void>;
using const_span = basic_span<const void>;

// The first part of each step decides the element type, and whether the parts are in host memory or on a GPU.
class accumulator : public detail::accumulator_base {
 public:
  using accumulator_base::accumulator_base;

  template <class Device = device::cpu>
  void add(const_span part) {
    add_erased<Device>(part, detail::kernel_table<Device>::find(part.type, op::sum), std::nullopt);
  }

  template <class Device>
  void add(const_span part, typename Device::stream stream) {
    add_erased<Device>(part, detail::kernel_table<Device>::find(part.type, op::sum), stream);
  }
};

}  // namespace dynamic

template <>
inline constexpr bool detail::is_read_only<dynamic::const_span> = true;

template <class Device>
struct detail::kernel_table {
  template <class Op>
  static opcode code_of(Op op) {
    static_assert(std::is_same_v<Op, opcode> || opcode_of<Op> != opcode::custom,
                  "rondo: a dynamic span takes a built-in operator, a dynamic::op or a dynamic::user_op");
    if constexpr (std::is_same_v<Op, opcode>) return op;
    return opcode_of<Op>;
  }

  static void choose(arguments& args, const array_operator& op) {
    args.fold = {.kernel = cpu::blockwise_fold::run, .callable = &op, .partial_size = op.element_size};
    if (op.combine == nullptr) args.found = {"the operator has no function"};
    if (op.element_size != args.in.element_size)
      args.found = {"the operator takes elements of # bytes, and these have #", op.element_size, args.in.element_size};
    if (!std::same_as<Device, device::cpu>) args.found = {"a buffer on a GPU takes only the built-in operators"};
  }

  // The result has no kernel if that operator is not defined for that type.
  static reducer find(datatype type, opcode op);

 private:
  static constexpr auto operators = static_cast<std::size_t>(opcode::custom);

  template <datatype Type, opcode Op>
  static reducer entry() {
    if constexpr (is_defined_for(Type, Op))
      return reducers<Device>::template of<std::tuple_element_t<static_cast<std::size_t>(Type), element_types>>(
          builtin_operator<Op>{});
    return coll_args{}.fold;
  }
};

// It is not inline, so that files which declare it `extern template` can share one copy of all the kernels.
template <class Device>
detail::reducer detail::kernel_table<Device>::find(datatype type, opcode op) {
  static const auto table = []<std::size_t... I>(std::index_sequence<I...>) {
    return std::array{entry<static_cast<datatype>(I / operators), static_cast<opcode>(I % operators)>()...};
  }(std::make_index_sequence<std::tuple_size_v<element_types> * operators>{});
  if (!is_defined_for(type, op)) return coll_args{}.fold;
  return table[(static_cast<std::size_t>(type) * operators) + static_cast<std::size_t>(op)];
}

}  // namespace rondo
