// The canonical order, computed locally: the bits that an allreduce over as many ranks would give.
#pragma once

#include <cstddef>
#include <ranges>
#include <rondo/core/buffer.hpp>
#include <rondo/core/error.hpp>
#include <rondo/core/flaw.hpp>
#include <rondo/device/cpu.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <span>
#include <vector>

namespace rondo {
namespace detail {

inline void fold_buffers(std::span<const extent> inputs, extent out, const reducer& fold) {
  if (inputs.empty() || inputs.size() > std::size_t{1} << 24)
    fail(errc::invalid_argument, "fold takes 1 to ", 1 << 24, " inputs, not ", inputs.size());
  std::vector<operand> sources;
  sources.reserve(inputs.size());
  for (const extent& in : inputs) {
    if (const flaw found = find_flaw(in, out))
      fail(errc::invalid_argument, "fold refused input ", sources.size(), ": ", explain(found));
    sources.push_back({.data = in.bytes()});
  }
  std::byte* const result = out.bytes();
  if (sources.size() > 1) {
    fold({.sources = sources, .out = result, .count = out.count, .ranks = static_cast<int>(sources.size())});
  } else if (sources[0].data != result) {
    cpu::copy(result, sources[0].data, out.count * out.element_size);
  }
}

}  // namespace detail

// Folds a range of equally long buffers, element by element. `out` may be one of them.
template <std::ranges::input_range Inputs, buffer Out, class Op = sum_t>
  requires buffer<std::ranges::range_reference_t<Inputs>>
void fold(Inputs&& inputs, Out&& out, Op op = {}) {
  using input = std::ranges::range_reference_t<Inputs>;
  using element = std::ranges::range_value_t<Out>;
  static_assert(std::ranges::borrowed_range<input>, "rondo: the inputs of a fold cannot be owning temporaries");
  detail::require_output<Out>();
  detail::require_same_elements<input, Out>();
  std::vector<detail::extent> all;
  if constexpr (std::ranges::sized_range<Inputs>) all.reserve(std::ranges::size(inputs));
  for (auto&& one : inputs) all.push_back(detail::extent_of(one));
  detail::fold_buffers(all, detail::extent_of(out), detail::reducer_for<element>(device::cpu{}, op));
}

// Folds single values, as if each were one rank's.
template <buffer Values, detail::not_a_range Op = sum_t>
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
