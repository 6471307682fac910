// The CPU's reduction kernel for the built-in operators. One loop serves every instruction set and every `Rule`, which
// is an operator on an element type. Sources are always combined in the same binary tree, ((0 1) (2 3)) and so on, so
// that the result has the same bits on every path.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <rondo/core/reducer.hpp>
#include <rondo/device/cpu/float_mode.hpp>
#include <rondo/device/cpu/reduction_ops.hpp>
#include <rondo/device/cpu/simd_vectors.hpp>
#include <span>
#include <type_traits>

namespace rondo::detail::cpu {

inline constexpr std::size_t sources_in_registers = 4;

template <class Rule, class Isa>
using single_lane = lanes<Rule, Isa, 1>;
template <class Rule, class Isa>
using all_lanes = lanes<Rule, Isa, Isa::width / Rule::partial_size>;

// Folds one to four sources, starting at element `first`, for as long as a whole step of `Lanes` remains. Returns the
// index of the first element that it did not fold.
template <class Rule, template <class, class> class Lanes>
struct fold_loop {
  template <class Isa>
  [[gnu::always_inline]] static std::size_t run(const fold_task* shared_task, std::size_t first) {
    using io = Lanes<Rule, Isa>;
    constexpr std::size_t step = io::elements;
    using vector = typename io::vector;

    // Local copies stay in registers. The compiler would have to reload the originals after each store, which might
    // alias them.
    const fold_task task = *shared_task;
    const std::size_t n = task.sources.size();
    const std::array from{task.sources[0], task.sources[n > 1 ? 1 : 0], task.sources[n > 2 ? 2 : 0],
                          task.sources[n - 1]};

    for (; first + step <= task.count; first += step) {
      vector left;
      vector next;
      io::load(left, from[0], first);
      if (n > 1) {
        io::load(next, from[1], first);
        io::combine(left, next);
      }
      if (n > 2) {
        vector right;
        io::load(right, from[2], first);
        if (n > 3) {
          io::load(next, from[3], first);
          io::combine(right, next);
        }
        io::combine(left, right);
      }
      if constexpr (Rule::divides) {
        if (!task.partial) io::divide(left, task.ranks);
      }
      io::store(left, task, first);
    }
    return first;
  }
};

// Folds up to four sources with the widest loop that fits, and the remainder with narrower ones.
template <class Rule>
void fold_few(const fold_task& task, isa set) {
  std::size_t done = 0;
  if constexpr (Rule::size == 2 && Rule::partial_size == 4)
    if (task.count >= 32 && !task.partial && std::ranges::none_of(task.sources, &operand::partial))
      done = run_on<fold_loop<Rule, narrow_lanes>>(set, &task, done);
  if ((task.count - done) * Rule::partial_size >= 64) done = run_on<fold_loop<Rule, all_lanes>>(set, &task, done);
  if ((task.count - done) * Rule::partial_size >= portable::width)
    done = portable::run<fold_loop<Rule, all_lanes>>(&task, done);
  if (done < task.count) portable::run<fold_loop<Rule, single_lane>>(&task, done);
}

// Folds any number of sources. Aligned groups of 4^k sources are subtrees of the reduction tree, so the whole is a fold
// of at most four such groups. It works on one tile of elements at a time, to keep the groups' results in the L1 cache.
struct tiled_fold {
  static constexpr std::size_t tile_bytes = 2048;

  void (*few)(const fold_task&, isa);
  isa set;
  std::size_t size, partial_size;

  [[gnu::noinline]] void operator()(const fold_task& task) const {
    for (std::size_t first = 0; first < task.count; first += tile_bytes / partial_size) {
      fold_task tile = task;
      const std::size_t offset = first * (task.partial ? partial_size : size);
      tile.out += offset;
      if (tile.mirror != nullptr) tile.mirror += offset;
      tile.count = std::min(tile_bytes / partial_size, task.count - first);
      fold_tile(tile, first);
    }
  }

 private:
  // NOLINTNEXTLINE(misc-no-recursion): to a depth of log4 of the sources
  [[gnu::noinline]] void fold_tile(fold_task tile, std::size_t first) const {
    std::size_t group = 1;
    while (group * sources_in_registers < tile.sources.size()) group *= sources_in_registers;
    alignas(64) std::array<std::array<std::byte, tile_bytes>, sources_in_registers> results;
    std::array<operand, sources_in_registers> groups{};
    std::size_t n = 0;
    for (; n * group < tile.sources.size(); ++n) {
      const auto members = tile.sources.subspan(n * group, std::min(group, tile.sources.size() - (n * group)));
      if (members.size() == 1) {
        groups[n] = members[0];
        groups[n].data += first * (groups[n].partial ? partial_size : size);
      } else {
        fold_tile({.sources = members, .out = results[n].data(), .count = tile.count, .partial = true}, first);
        groups[n] = {.data = results[n].data(), .partial = true};
      }
    }
    tile.sources = {groups.data(), n};
    few(tile, set);
  }
};

template <class Rule>
void fold(const fold_task& task, isa set) {
  struct no_guard {};
  // The loops are never inlined, so the compiler cannot move their arithmetic out of the guard's lifetime.
  [[maybe_unused]] const std::conditional_t<std::is_floating_point_v<typename Rule::lane>, default_float_mode, no_guard>
      mode{};
  if (task.sources.size() <= sources_in_registers) return fold_few<Rule>(task, set);
  tiled_fold{.few = fold_few<Rule>, .set = set, .size = Rule::size, .partial_size = Rule::partial_size}(task);
}

}  // namespace rondo::detail::cpu
