// Sums numbered parts, such as the gradients of a step's micro-batches, so that an allreduce gives the same bits on any
// number of ranks: those of `rondo::fold` over all parts.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <ranges>
#include <rondo/api/entry_points.hpp>
#include <rondo/api/part_stack.hpp>
#include <rondo/core/alignment.hpp>
#include <rondo/device/cpu.hpp>
#include <type_traits>
#include <utility>

namespace rondo {
namespace detail {

namespace gpu {
template <class Device>
const runtime& runtime_of();  // only a GPU's compiler, or <rondo/gpu_module.hpp>, sees a definition
}

// api/dynamic.hpp defines it.
template <class Device>
struct kernel_table;

struct accumulator_access;

// All of an accumulator but `add`, which alone depends on the element type and the device.
class accumulator_base {
 public:
  // This rank will add consecutive parts, from number `first` of `total`. It may add none.
  template <std::integral First, std::integral Total>
  accumulator_base(First first, Total total) {
    reset(first, total);
  }

  accumulator_base(accumulator_base&& other) noexcept : stack_{std::exchange(other.stack_, {})} {}
  accumulator_base& operator=(accumulator_base&& other) noexcept {
    stack_ = std::exchange(other.stack_, {});
    return *this;
  }
  ~accumulator_base() = default;

  [[nodiscard]] std::uint64_t first() const { return stack_.held().range.first; }
  [[nodiscard]] std::uint64_t total() const { return stack_.held().total; }

  // How many parts this rank has added.
  [[nodiscard]] std::uint64_t added() const { return stack_.held().range.count; }

  // Forgets the parts, and keeps the memory for the next step.
  void reset() { reset(first(), total()); }
  template <std::integral First, std::integral Total>
  void reset(First first, Total total) {
    stack_.reset(static_cast<std::uint64_t>(first), static_cast<std::uint64_t>(total));
  }

 protected:
  template <class Device>
  void add_erased(buffer_view part, const reducer& adder, any_stream stream) {
    stack_.check(part, adder);
    if constexpr (std::same_as<Device, device::cpu>) {
      stack_.add(part, adder.partial_size, std::nullopt, allocate_on_host, adder);
    } else {
      entry::accumulate_on_gpu(gpu::runtime_of<Device>(), stack_, part, adder, stream);
    }
  }

 private:
  friend accumulator_access;

  static std::shared_ptr<std::byte> allocate_on_host(std::size_t bytes) {
    return {static_cast<std::byte*>(::operator new(bytes, std::align_val_t{cache_line})),
            [](std::byte* memory) { ::operator delete(memory, std::align_val_t{cache_line}); }};
  }

  part_stack stack_;
};

template <class T>
concept any_accumulator = std::derived_from<T, accumulator_base>;

}  // namespace detail

// `world.allreduce(mine, out)` gives the fold of all ranks' parts, and leaves the accumulator as it is.
template <class T, class Device = device::cpu>
class accumulator : public detail::accumulator_base {
 public:
  using value_type = T;
  using accumulator_base::accumulator_base;

  // Adds the next part, which the caller may then overwrite. All parts of a step have the same length.
  template <buffer Part>
  void add(const Part& part) {
    add_typed(part, std::nullopt);
  }

  // The same, ordered with a GPU stream's other work. It returns at once.
  template <buffer Part, std::same_as<Device> Gpu = Device>
  void add(const Part& part, typename Gpu::stream stream) {
    add_typed(part, stream);
  }

 private:
  template <class Part>
  void add_typed(const Part& part, detail::any_stream stream) {
    static_assert(std::same_as<std::ranges::range_value_t<Part>, T>,
                  "rondo: a part must have the accumulator's element type");
    add_erased<Device>(detail::view_of(part), detail::reducers<Device>::template of<T>(sum), stream);
  }
};

struct detail::accumulator_access {
  // The arguments of `allreduce(mine, out, op)` on a communicator of that device.
  template <class Device, class Out, class Mine, class Op>
  static arguments describe(const Mine& mine, Out& out, const Op& op) {
    require_output<Out>();
    const part_stack& stack = mine.stack_;
    const bool is_empty = mine.added() == 0;
    arguments args{.in = is_empty ? view_of(out) : stack.shape(), .out = view_of(out), .parts = &stack.held()};
    if constexpr (dynamic_buffer<Out> || std::is_same_v<Op, opcode>) {
      args.op = kernel_table<Device>::code_of(op);
      args.fold = kernel_table<Device>::find(args.out.type, args.op);
      if (args.op != opcode::sum && args.op != opcode::avg) args.found = {"an accumulator takes only sum and avg"};
    } else {
      using element = std::ranges::range_value_t<Out>;
      if constexpr (requires { typename Mine::value_type; })
        static_assert(std::same_as<typename Mine::value_type, element>,
                      "rondo: input and output must have the same element type");
      const auto& reduction = operator_for<element>(op);
      constexpr opcode code = opcode_of<std::remove_cvref_t<decltype(reduction)>>;
      static_assert(code == opcode::sum || code == opcode::avg, "rondo: an accumulator takes only sum and avg");
      args.op = code;
      args.fold = reducers<Device>::template of<element>(reduction);
    }
    if (std::same_as<Device, device::cpu> && !is_empty && stack.gpu())
      args.found = {"the accumulator's parts are on a GPU, but the call is on host memory"};
    return args;
  }
};

}  // namespace rondo
