// What is behind a communicator's `sum` and `dot`: each rank sums its own range of the array, and one small allreduce
// joins the ranges.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <rondo/core/user_arguments.hpp>
#include <rondo/device/cpu/pairwise_sum.hpp>
#include <span>

namespace rondo::detail {

// `issue(arguments)` makes the call, which also refuses any bad argument, so that it takes its number.
template <bool Dot, class T>
T sum_array(std::span<const T> x, std::span<const T> y, std::uint64_t first, std::uint64_t total, auto issue) {
  static_assert(std::same_as<T, float> || std::same_as<T, double>, "rondo: sum and dot take float or double elements");
  using partial = cpu::range_sum<T>;
  constexpr std::uint64_t max_total = std::uint64_t{1} << 62;
  const held_parts held{{first, x.size()}, total};
  partial own{first};
  partial all{0};
  const auto view = [&](const partial& of) { return buffer_view{&of, 1, datatype_of<T>, partial::bytes_for(total)}; };
  arguments args{.in = view(own),
                 .out = view(all),
                 .op = Dot ? opcode::prod : opcode::sum,
                 .fold = {.kernel = partial::join, .callable = nullptr, .partial_size = partial::bytes_for(total)},
                 .parts = &held};
  if (total > max_total || first > max_total) {
    args.found = {"the first index or the total is negative or too large"};
  } else if (x.size() != y.size()) {
    args.found = {"one array has # elements but the other has #", x.size(), y.size()};
  } else if (first > total || x.size() > total - first) {
    args.found = {"its # elements from index # go beyond the total", x.size(), first};
  } else if (!x.empty() && (x.data() == nullptr || y.data() == nullptr)) {
    args.found = {"a buffer of # elements is a null pointer", x.size()};
  } else {
    own.clear_for(total);
    all.clear_for(total);
    const cpu::default_float_mode mode;
    cpu::run_on<cpu::pairwise_loop<T, Dot>>(cpu::best_isa(), &own, x.data(), y.data(), x.size());
  }
  issue(args);
  const cpu::default_float_mode mode;
  const volatile T result = all.whole();  // volatile keeps the call inside the guard's lifetime
  return result;
}

}  // namespace rondo::detail
