// Every collective, send and receive, written once. The communicator and the classes of call_modifiers.hpp inherit
// them.
#pragma once

#include <concepts>
#include <cstdint>
#include <ranges>
#include <rondo/api/accumulator.hpp>
#include <rondo/api/array_sum.hpp>
#include <rondo/core/user_arguments.hpp>
#include <rondo/device/cpu.hpp>
#include <source_location>
#include <span>
#include <type_traits>

namespace rondo::detail {

// NOLINTBEGIN(performance-unnecessary-value-param): an operator is taken by value so that a function decays

// Each call erases its arguments' types, picks the fold kernel, and passes them to `Self::issue<Kind>(arguments,
// callable, where)` or `Self::issue_messages(receive, send)`. The callable is a pointer to the user's own operator, or
// nullptr. `Deferred` says that a call returns before it has run, so that its buffers must outlive it.
template <class Self, class Device, class Result, bool Deferred>
class calls {
  using location = std::source_location;

 public:
  Result barrier(location where = location::current()) {
    return self().template issue<collective::barrier>({}, nullptr, where);
  }

  template <any_buffer Data>
  Result broadcast(Data&& data, int root, location where = location::current()) {
    return move<collective::broadcast, Data, Data>(data, data, root, nullptr, where);
  }

  template <any_buffer In, any_buffer Out, class Op = sum_t>
  Result allreduce(In&& in, Out&& out, Op op = {}, location where = location::current()) {
    return fold<collective::allreduce, In, Out>(in, out, 0, op, nullptr, where);
  }

  template <any_buffer Data, not_a_range Op = sum_t>
  Result allreduce(Data&& data, Op op = {}, location where = location::current()) {
    return fold<collective::allreduce, Data, Data>(data, data, 0, op, nullptr, where);
  }

  // The fold of all ranks' parts. `op` is sum, or avg, which divides by the number of parts.
  template <any_accumulator Mine, any_buffer Out, class Op = sum_t>
  Result allreduce(const Mine& mine, Out&& out, Op op = {}, location where = location::current()) {
    return self().template issue<collective::allreduce_parts>(accumulator_access::describe<Device, Out>(mine, out, op),
                                                              nullptr, where);
  }

  // The fold of an array of `total` elements, of which this rank has those from index `first`.
  template <buffer Values>
  [[nodiscard]] auto sum(const Values& values, std::integral auto first, std::integral auto total,
                         location where = location::current()) {
    return sum_terms<false>(values, values, first, total, where);
  }

  // The same for the products of two arrays' elements.
  template <buffer Left, buffer Right>
  [[nodiscard]] auto dot(const Left& x, const Right& y, std::integral auto first, std::integral auto total,
                         location where = location::current()) {
    return sum_terms<true>(x, y, first, total, where);
  }

  template <not_a_range T>
  [[nodiscard]] T broadcast(const T& value, int root, location where = location::current()) {
    require_blocking();
    T result = value;
    require_movable_bytes<T>();
    const buffer_view one = view_of(std::span<T, 1>{&result, 1});
    self().template issue<collective::broadcast>({.in = one, .out = one, .root = root, .host_value = true}, nullptr,
                                                 where);
    return result;
  }

  template <not_a_range T, not_a_range Op = sum_t>
  [[nodiscard]] T allreduce(const T& value, Op op = {}, location where = location::current()) {
    require_blocking();
    T result = value;
    std::span<T, 1> one{&result, 1};
    fold<collective::allreduce, std::span<T, 1>, std::span<T, 1>, true>(one, one, 0, op, nullptr, where);
    return result;
  }

  template <any_buffer In, any_buffer Out, class Op = sum_t>
  Result reduce(In&& in, Out&& out, int root, Op op = {}, location where = location::current()) {
    return fold<collective::reduce, In, Out>(in, out, root, op, nullptr, where);
  }

  // Rank r gets the fold of ranks 0 to r.
  template <any_buffer In, any_buffer Out, class Op = sum_t>
  Result scan(In&& in, Out&& out, Op op = {}, location where = location::current()) {
    return fold<collective::scan, In, Out>(in, out, 0, op, nullptr, where);
  }

  // Rank r gets the fold of ranks 0 to r-1. Rank 0's output is left alone.
  template <any_buffer In, any_buffer Out, class Op = sum_t>
  Result exscan(In&& in, Out&& out, Op op = {}, location where = location::current()) {
    return fold<collective::exscan, In, Out>(in, out, 0, op, nullptr, where);
  }

  template <any_buffer In, any_buffer Out, class Op = sum_t>
  Result reduce_scatter(In&& in, Out&& out, Op op = {}, location where = location::current()) {
    return fold<collective::reduce_scatter, In, Out>(in, out, 0, op, nullptr, where);
  }

  template <any_buffer In, any_buffer Out>
  Result allgather(In&& in, Out&& out, location where = location::current()) {
    return move<collective::allgather, In, Out>(in, out, 0, nullptr, where);
  }

  template <any_buffer In, any_buffer Out>
  Result gather(In&& in, Out&& out, int root, location where = location::current()) {
    return move<collective::gather, In, Out>(in, out, root, nullptr, where);
  }

  template <any_buffer In, any_buffer Out>
  Result scatter(In&& in, Out&& out, int root, location where = location::current()) {
    return move<collective::scatter, In, Out>(in, out, root, nullptr, where);
  }

  template <any_buffer In, any_buffer Out>
  Result alltoall(In&& in, Out&& out, location where = location::current()) {
    return move<collective::alltoall, In, Out>(in, out, 0, nullptr, where);
  }

  // The uneven forms take one count for each rank, on every rank. Shares are packed in rank order.
  template <any_buffer In, any_buffer Out, count_list Counts, class Op = sum_t>
  Result reduce_scatterv(In&& in, Out&& out, const Counts& counts, Op op = {}, location where = location::current()) {
    uneven_shares shares{share_list{counts}};
    return fold<collective::reduce_scatter, In, Out>(in, out, 0, op, &shares, where);
  }

  template <any_buffer In, any_buffer Out, count_list Counts>
  Result allgatherv(In&& in, Out&& out, const Counts& counts, location where = location::current()) {
    uneven_shares shares{share_list{counts}};
    return move<collective::allgather, In, Out>(in, out, 0, &shares, where);
  }

  template <any_buffer In, any_buffer Out, count_list Counts>
  Result gatherv(In&& in, Out&& out, const Counts& counts, int root, location where = location::current()) {
    uneven_shares shares{share_list{counts}};
    return move<collective::gather, In, Out>(in, out, root, &shares, where);
  }

  template <any_buffer In, any_buffer Out, count_list Counts>
  Result scatterv(In&& in, Out&& out, const Counts& counts, int root, location where = location::current()) {
    uneven_shares shares{share_list{counts}};
    return move<collective::scatter, In, Out>(in, out, root, &shares, where);
  }

  template <any_buffer In, count_list InCounts, any_buffer Out, count_list OutCounts>
  Result alltoallv(In&& in, const InCounts& in_counts, Out&& out, const OutCounts& out_counts,
                   location where = location::current()) {
    uneven_shares shares{share_list{in_counts}, share_list{out_counts}};
    return move<collective::alltoall, In, Out>(in, out, 0, &shares, where);
  }

  // A send may block until the peer makes the matching recv.
  template <any_buffer Data>
  Result send(Data&& data, int to, int tag = 0, location where = location::current()) {
    require_input<Data, Deferred>();
    return self().issue_messages({.data = nothing, .where = where}, {true, view_of(data), to, tag, where});
  }

  template <any_buffer Data>
  Result recv(Data&& data, int from, int tag = 0, location where = location::current()) {
    require_output<Data>();
    return self().issue_messages({false, view_of(data), from, tag, where}, {.data = nothing, .where = where});
  }

  // Takes a message that may be shorter than `data`, from `from` or `any_rank`. `result` is set when the call ends.
  template <any_buffer Data>
  Result recv_up_to(Data&& data, received& result, int from, int tag = 0, location where = location::current()) {
    require_output<Data>();
    result = {};
    return self().issue_messages({false, view_of(data), from, tag, where, &result}, {.data = nothing, .where = where});
  }

  template <any_buffer In, any_buffer Out>
  Result sendrecv(In&& in, int to, Out&& out, int from, int tag = 0, location where = location::current()) {
    require_input<In, Deferred>();
    require_output<Out>();
    return self().issue_messages({false, view_of(out), from, tag, where}, {true, view_of(in), to, tag, where});
  }

 private:
  friend Self;
  static constexpr buffer_view nothing{.element_size = 1};

  calls() = default;
  Self& self() { return static_cast<Self&>(*this); }

  template <class In, class Out>
  static arguments describe_buffers(In& in, Out& out, int root, uneven_shares* shares) {
    return {.in = view_of(in), .out = view_of(out), .root = root, .shares = shares};
  }

  static constexpr void require_blocking() {
    static_assert(!Deferred,
                  "rondo: a call that returns a value must block; after async, on, batch or plan, pass a buffer");
  }

  template <class In, class Out>
  static constexpr void require_buffers() {
    require_output<Out>();
    require_input<In, Deferred>();
    require_same_elements<In, Out>();
  }

  template <bool Dot, class Left, class Right>
  auto sum_terms(const Left& x, const Right& y, auto first, auto total, location where) {
    require_blocking();
    static_assert(std::same_as<Device, device::cpu>, "rondo: sum and dot take arrays in host memory");
    require_same_elements<Left, Right>();
    return sum_array<Dot, std::ranges::range_value_t<Left>>(
        x, y, static_cast<std::uint64_t>(first), static_cast<std::uint64_t>(total),
        [&](const arguments& args) { self().template issue<collective::sum_array>(args, nullptr, where); });
  }

  template <collective Kind, class In, class Out>
  [[gnu::always_inline]] Result move(In& in, Out& out, int root, uneven_shares* shares, location where) {
    require_buffers<In, Out>();
    return self().template issue<Kind>(describe_buffers(in, out, root, shares), nullptr, where);
  }

  template <collective Kind, class In, class Out, bool HostValue = false, class Op>
  [[gnu::always_inline]] Result fold(In& in, Out& out, int root, const Op& op, uneven_shares* shares, location where) {
    require_buffers<In, Out>();
    using kernel_device = std::conditional_t<HostValue, device::cpu, Device>;
    arguments args = describe_buffers(in, out, root, shares);
    args.host_value = HostValue;
    if constexpr (dynamic_buffer<Out> || std::is_same_v<Op, opcode>) {
      args.op = kernel_table<kernel_device>::code_of(op);
      args.fold = kernel_table<kernel_device>::find(args.in.type, args.op);
      return self().template issue<Kind>(args, nullptr, where);
    } else {
      using element = std::ranges::range_value_t<Out>;
      const auto& reduction = operator_for<element>(op);
      constexpr opcode code = opcode_of<std::remove_cvref_t<decltype(reduction)>>;
      args.op = code;
      args.fold = reducers<kernel_device>::template of<element>(reduction);
      if constexpr (code == opcode::custom) {
        args.callable = fingerprint_of<element, Op>;
        return self().template issue<Kind>(args, &op, where);
      } else {
        return self().template issue<Kind>(args, nullptr, where);
      }
    }
  }
};

// NOLINTEND(performance-unnecessary-value-param)

}  // namespace rondo::detail
