// A local reduction in the canonical order. It gives the bits that an allreduce over as many ranks would give.
#pragma once

#include <cstddef>
#include <ranges>
#include <rondo/core/arg_error.hpp>
#include <rondo/core/error.hpp>
#include <rondo/core/misuse.hpp>
#include <rondo/device/cpu.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <span>
#include <vector>

namespace rondo {
namespace detail {

// Checks that each input fits `out`, and lists them for a kernel.
template <class Inputs, class Out>
std::vector<operand> fold_sources(Inputs& inputs, Out& out, std::size_t most) {
  using input = std::ranges::range_reference_t<Inputs>;
  static_assert(std::ranges::borrowed_range<input>, "rondo: the inputs of a fold cannot be owning temporaries");
  require_output<Out>();
  require_same_elements<input, Out>();
  std::vector<operand> sources;
  if constexpr (std::ranges::sized_range<Inputs>) sources.reserve(std::ranges::size(inputs));
  for (auto&& one : inputs) {
    const buffer_view in = view_of(one);
    if (const arg_error found = find_arg_error(in, view_of(out)))
      fail(errc::invalid_argument, "fold refused input ", sources.size(), ": ", explain(found));
    sources.push_back({.data = in.bytes()});
  }
  if (sources.empty() || sources.size() > most)
    fail(errc::invalid_argument, "fold takes 1 to ", most, " inputs, not ", sources.size());
  return sources;
}

}  // namespace detail

// Folds a range of equally long buffers, element by element. `out` may be one of them.
template <std::ranges::input_range Inputs, buffer Out, class Op = sum_t>
  requires buffer<std::ranges::range_reference_t<Inputs>>
void fold(Inputs&& inputs, Out&& out, Op op = {}) {
  const std::vector<detail::operand> sources = detail::fold_sources<Inputs, Out>(inputs, out, 1 << 24);
  const detail::buffer_view result = detail::view_of(out);
  if (sources.size() > 1) {
    using element = std::ranges::range_value_t<Out>;
    detail::reducers<device::cpu>::of<element>(detail::operator_for<element>(op))(
        {.sources = sources, .out = result.bytes(), .count = result.count, .ranks = static_cast<int>(sources.size())});
  } else if (sources[0].data != result.data) {
    detail::cpu::copy(result.bytes(), sources[0].data, result.count * result.element_size);
  }
}

// Folds single values, as if each were one rank's.
template <buffer Values, detail::single_value Op = sum_t>
[[nodiscard]] std::ranges::range_value_t<Values> fold(const Values& values, Op op = {}) {
  using element = std::ranges::range_value_t<Values>;
  if (std::ranges::empty(values)) detail::fail(errc::invalid_argument, "fold needs at least one value");
  std::vector<std::span<const element, 1>> each;
  each.reserve(std::ranges::size(values));
  for (const element& value : values) each.emplace_back(&value, 1);
  element result = each[0][0];
  fold(each, std::span<element, 1>{&result, 1}, op);
  return result;
}

}  // namespace rondo
