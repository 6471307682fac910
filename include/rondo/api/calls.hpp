// Every collective, send and receive on buffers, written once. value_calls.hpp adds the forms that return a value, and
// sizing_calls.hpp those that size their output. The communicator and the classes of call_modifiers.hpp inherit all.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <ranges>
#include <rondo/api/accumulator.hpp>
#include <rondo/core/user_arguments.hpp>
#include <rondo/device/cpu.hpp>
#include <rondo/device/cpu/blockwise_fold.hpp>
#include <source_location>
#include <span>
#include <type_traits>
#include <utility>

namespace rondo::detail {

// These concepts only tell a call's overloads apart. core/misuse.hpp then refuses what is no buffer, and says why.

template <class Arg>
concept data_argument =
    !any_accumulator<std::remove_cvref_t<Arg>> && !std::same_as<std::remove_cvref_t<Arg>, std::source_location>;

// A call on it returns the result, and leaves the argument alone.
template <class Arg>
concept value_argument = single_value<Arg> || (fixed_array<Arg> && !std::is_array_v<Arg>);

template <class Arg>
concept in_place_argument = data_argument<Arg> && !value_argument<Arg>;

// After the argument `In`, this one is the operator and not the output.
template <class Arg, class In>
concept operator_after = single_value<Arg> && !std::is_arithmetic_v<std::remove_cvref_t<Arg>> &&
                         !std::same_as<std::remove_cvref_t<Arg>, element_in<In>>;

template <class Arg, class In>
concept output_after = !operator_after<Arg, In>;

// What `{}` stands for as the counts of a rank that needs none.
using no_counts = std::array<int, 0>;

template <class Target, class Result, bool Deferred>
class compressed_calls;

// NOLINTBEGIN(performance-unnecessary-value-param): an operator is taken by value so that a function decays
// NOLINTBEGIN(modernize-use-nodiscard): `Result` says itself whether it may be discarded

// Each call erases its arguments' types, picks the fold kernel, and passes them to `Self::issue<Kind>(arguments,
// callable, where)` or `Self::issue_messages(receive, send)`. The callable is a pointer to the user's own operator, or
// nullptr. `Deferred` says that a call returns before it has run, so that its buffers must outlive it.
template <class Self, class Device, class Result, bool Deferred>
class buffer_calls {
  using location = std::source_location;

 public:
  Result barrier(location where = location::current()) const {
    return self().template issue<collective::barrier>({}, nullptr, where);
  }

  template <in_place_argument Data>
  Result broadcast(Data&& data, int root, location where = location::current()) const {
    return move<collective::broadcast, Data, Data>(data, data, root, nullptr, where);
  }

  template <data_argument In, output_after<In> Out, class Op = sum_t>
  Result allreduce(In&& in, Out&& out, Op op = {}, location where = location::current()) const {
    return fold<collective::allreduce, In, Out>(in, out, 0, op, nullptr, where);
  }

  template <in_place_argument Data, operator_after<Data> Op = sum_t>
  Result allreduce(Data&& data, Op op = {}, location where = location::current()) const {
    return fold<collective::allreduce, Data, Data>(data, data, 0, op, nullptr, where);
  }

  // An allreduce of floats that trades accuracy for fewer bytes between hosts. It comes last, after `within`, `async`
  // or `batch`. A `residual`, as long as the data and at first all zeros, carries each call's error into the next.
  [[nodiscard]] compressed_calls<Self, Result, Deferred> compressed(codec how) const {
    refuse_misuse<misuse_if(!on_cpu, misuse::host_compression)>();
    return {self(), {how}};
  }
  [[nodiscard]] compressed_calls<Self, Result, Deferred> compressed(codec how, std::span<float> residual) const {
    refuse_misuse<misuse_if(!on_cpu, misuse::host_compression)>();
    return {self(), {how, residual}};
  }

  // The fold of all ranks' parts. `op` is sum, or avg, which divides by the number of parts.
  template <any_accumulator Mine, any_buffer Out, class Op = sum_t>
  Result allreduce(const Mine& mine, Out&& out, Op op = {}, location where = location::current()) const {
    return self().template issue<collective::allreduce_parts>(accumulator_access::describe<Device, Out>(mine, out, op),
                                                              nullptr, where);
  }

  template <data_argument In, output_after<In> Out, class Op = sum_t>
  Result reduce(In&& in, Out&& out, int root, Op op = {}, location where = location::current()) const {
    return fold<collective::reduce, In, Out>(in, out, root, op, nullptr, where);
  }

  template <in_place_argument Data, operator_after<Data> Op = sum_t>
  Result reduce(Data&& data, int root, Op op = {}, location where = location::current()) const {
    return fold<collective::reduce, Data, Data>(data, data, root, op, nullptr, where);
  }

  // Rank r gets the fold of ranks 0 to r.
  template <data_argument In, output_after<In> Out, class Op = sum_t>
  Result scan(In&& in, Out&& out, Op op = {}, location where = location::current()) const {
    return fold<collective::scan, In, Out>(in, out, 0, op, nullptr, where);
  }

  template <in_place_argument Data, operator_after<Data> Op = sum_t>
  Result scan(Data&& data, Op op = {}, location where = location::current()) const {
    return fold<collective::scan, Data, Data>(data, data, 0, op, nullptr, where);
  }

  // Rank r gets the fold of ranks 0 to r-1. Rank 0's output is left alone.
  template <data_argument In, output_after<In> Out, class Op = sum_t>
  Result exscan(In&& in, Out&& out, Op op = {}, location where = location::current()) const {
    return fold<collective::exscan, In, Out>(in, out, 0, op, nullptr, where);
  }

  template <in_place_argument Data, operator_after<Data> Op = sum_t>
  Result exscan(Data&& data, Op op = {}, location where = location::current()) const {
    return fold<collective::exscan, Data, Data>(data, data, 0, op, nullptr, where);
  }

  template <class In, class Out, class Op = sum_t>
  Result reduce_scatter(In&& in, Out&& out, Op op = {}, location where = location::current()) const {
    return fold<collective::reduce_scatter, In, Out>(in, out, 0, op, nullptr, where);
  }

  template <class In, data_argument Out>
  Result allgather(In&& in, Out&& out, location where = location::current()) const {
    return move<collective::allgather, In, Out>(in, out, 0, nullptr, where);
  }

  template <class In, class Out>
  Result gather(In&& in, Out&& out, int root, location where = location::current()) const {
    return move<collective::gather, In, Out>(in, out, root, nullptr, where);
  }

  template <class In, class Out>
  Result scatter(In&& in, Out&& out, int root, location where = location::current()) const {
    return move<collective::scatter, In, Out>(in, out, root, nullptr, where);
  }

  template <class In, data_argument Out>
  Result alltoall(In&& in, Out&& out, location where = location::current()) const {
    return move<collective::alltoall, In, Out>(in, out, 0, nullptr, where);
  }

  // The uneven forms take one count for each rank. Shares are packed in rank order, unless the counts are `displaced`.
  template <class In, class Out, share_counts Counts, class Op = sum_t>
  Result reduce_scatterv(In&& in, Out&& out, const Counts& counts, Op op = {},
                         location where = location::current()) const {
    uneven_shares shares{share_list{counts}};
    return fold<collective::reduce_scatter, In, Out>(in, out, 0, op, &shares, where);
  }

  template <class In, class Out, share_counts Counts>
  Result allgatherv(In&& in, Out&& out, const Counts& counts, location where = location::current()) const {
    uneven_shares shares{share_list{counts}};
    return move<collective::allgather, In, Out>(in, out, 0, &shares, where);
  }

  // In these two, only the root's counts are used.
  template <class In, class Out, share_counts Counts = no_counts>
  Result gatherv(In&& in, Out&& out, const Counts& counts, int root, location where = location::current()) const {
    uneven_shares shares{share_list{counts}};
    return move<collective::gather, In, Out>(in, out, root, &shares, where);
  }

  template <class In, class Out, share_counts Counts = no_counts>
  Result scatterv(In&& in, Out&& out, const Counts& counts, int root, location where = location::current()) const {
    uneven_shares shares{share_list{counts}};
    return move<collective::scatter, In, Out>(in, out, root, &shares, where);
  }

  template <class In, share_counts InCounts, class Out, share_counts OutCounts>
  Result alltoallv(In&& in, const InCounts& in_counts, Out&& out, const OutCounts& out_counts,
                   location where = location::current()) const {
    uneven_shares shares{share_list{in_counts}, share_list{out_counts}};
    return move<collective::alltoall, In, Out>(in, out, 0, &shares, where);
  }

  // A send may block until the peer makes the matching recv.
  template <class Data>
  Result send(Data&& data, int to, int tag = 0, location where = location::current()) const {
    if constexpr (constexpr misuse found = misuse_of_input<Data>(); found != misuse::none) {
      return refuse<found, Data>();
    } else {
      const form_of<Data> sent{data};
      return self().issue_messages({.data = nothing, .where = where}, send_args(sent, to, tag, where));
    }
  }

  // `from` may be `any_rank`, and `tag` may be `any_tag`.
  template <class Data>
    requires(!std::is_arithmetic_v<Data>)  // so that recv<int>(from, tag) is the form that returns a value
  Result recv(Data&& data, int from, int tag = 0, location where = location::current()) const {
    return receive<Data>(data, nullptr, receive_kind::exact, from, tag, where);
  }

  // `result` is set when the call ends.
  template <class Data>
  Result recv(Data&& data, received& result, int from, int tag = 0, location where = location::current()) const {
    return receive<Data>(data, &result, receive_kind::exact, from, tag, where);
  }

  // Takes a message that may be shorter than `data`.
  template <class Data>
  Result recv_up_to(Data&& data, received& result, int from, int tag = 0, location where = location::current()) const {
    return receive<Data>(data, &result, receive_kind::up_to, from, tag, where);
  }

  template <class In, class Out>
  Result sendrecv(In&& in, int to, Out&& out, int from, int tag = 0, location where = location::current()) const {
    if constexpr (constexpr misuse found =
                      first_misuse(misuse_of_input<In>(), misuse_of_output<Out>(), misuse_of_orders<In, Out>());
                  found != misuse::none) {
      return refuse<found, In, Out>();
    } else {
      const form_of<In> sent{in};
      const form_of<Out> arrived{out};
      return self().issue_messages(
          {.data = arrived.view, .peer = from, .tag = tag, .where = where, .packed = arrived.packed()},
          send_args(sent, to, tag, where));
    }
  }

 protected:
  static constexpr buffer_view nothing{.element_size = 1};
  static constexpr bool on_cpu = std::same_as<Device, device::cpu>;

  buffer_calls() = default;  // NOLINT(bugprone-crtp-constructor-accessibility): `calls` lies between
  [[nodiscard]] const Self& self() const { return static_cast<const Self&>(*this); }

  // For the derived classes, whose calls always block. `place` gives this rank's number and the number of ranks.
  [[nodiscard]] std::pair<int, int> place() const {
    if constexpr (Deferred) {
      return {};
    } else {
      return {self().rank(), self().size()};
    }
  }
  template <collective Kind>
  void issue_now(const arguments& args, location where) const {
    self().template issue<Kind>(args, nullptr, where);
  }
  void receive_now(const p2p_args& args) const { self().issue_messages(args, {.data = nothing, .where = args.where}); }

  // `HostValue` says that the buffers are one element in host memory, whatever the device.
  template <collective Kind, class In, class Out, bool HostValue = false>
  [[gnu::always_inline]] Result move(In& in, Out& out, int root, uneven_shares* shares, location where) const {
    if constexpr (constexpr misuse found = misuse_of<In, Out>(); found != misuse::none) {
      return refuse<found, In, Out>();
    } else {
      buffer_pair<In, Out> buffers{in, out};  // NOLINT(misc-const-correctness): see buffer_pair
      return self().template issue<Kind>(buffers.describe(root, shares, HostValue), nullptr, where);
    }
  }

  template <collective Kind, class In, class Out, bool HostValue = false, class Op>
  [[gnu::always_inline]] Result fold(In& in, Out& out, int root, const Op& op, uneven_shares* shares,
                                     location where) const {
    using kernel_device = std::conditional_t<HostValue, device::cpu, Device>;
    if constexpr (constexpr misuse found = misuse_of<In, Out>(); found != misuse::none) {
      return refuse<found, In, Out>();
    } else {
      buffer_pair<In, Out> buffers{in, out};  // NOLINT(misc-const-correctness): see buffer_pair
      arguments args = buffers.describe(root, shares, HostValue);
      if constexpr (std::same_as<Op, array_operator>) {
        kernel_table<kernel_device>::choose(args, op);
        return self().template issue<Kind>(args, &op, where);
      } else if constexpr (dynamic_buffer<Out> || std::same_as<Op, opcode>) {
        args.op = kernel_table<kernel_device>::code_of(op);
        args.fold = kernel_table<kernel_device>::find(args.in.type, args.op);
        return self().template issue<Kind>(args, nullptr, where);
      } else {
        using element = element_in<Out>;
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
  }

 private:
  template <class, class, bool>
  friend class compressed_calls;

  template <collective Kind>
  Result issue_compressed(arguments args, const compression& wanted, location where) const {
    args.compressed = &wanted;
    return self().template issue<Kind>(args, nullptr, where);
  }

  template <class Arg>
  using form_of = contiguous_form<std::remove_reference_t<Arg>>;

  // GCC 12 keeps a const struct in memory, and copies it with loads that are wider than the stores before them. Each
  // such load waits for all earlier stores, including the last call's to shared memory.
  template <class In, class Out>
  struct buffer_pair {
    [[gnu::always_inline]] buffer_pair(In& input, Out& output) : in{input}, out{form_of_output(in, input, output)} {}

    // A strided buffer that is both input and output is packed once.
    [[gnu::always_inline]] static form_of<Out> form_of_output(const form_of<In>& first, In& input, Out& output) {
      if constexpr (strided_buffer<Out> && std::same_as<In&, Out&>) {
        if (&input == &output) return first;
      }
      return form_of<Out>{output};
    }

    [[nodiscard, gnu::always_inline]] arguments describe(int root, uneven_shares* shares, bool host_value) const {
      return {.in = in.view,
              .out = out.view,
              .root = root,
              .shares = shares,
              .host_value = host_value,
              .packed_in = in.packed(),
              .packed_out = out.packed()};
    }

    form_of<In> in;
    form_of<Out> out;
  };

  // A single value lies in host memory, and so does the packed copy of a strided buffer.
  template <class Arg>
  static constexpr misuse misuse_on_device() {
    return misuse_if(!on_cpu && (single_value<Arg> || strided_buffer<Arg>), misuse::host_only);
  }
  template <class In>
  static constexpr misuse misuse_of_input() {
    return first_misuse(detail::misuse_of_input<In, Deferred>(), misuse_on_device<In>());
  }
  template <class Out>
  static constexpr misuse misuse_of_output() {
    return first_misuse(detail::misuse_of_output<Out>(), misuse_on_device<Out>());
  }
  template <class In, class Out>
  static constexpr misuse misuse_of() {
    return first_misuse(misuse_of_buffer<In>(), misuse_of_output<Out>(), misuse_of_input<In>(),
                        misuse_of_pair<In, Out>());
  }

  template <misuse Found, class... Types>
  static Result refuse() {
    refuse_misuse<Found, Types...>();
    return Result();
  }

  static p2p_args send_args(const auto& sent, int to, int tag, location where) {
    return {.sends = true, .data = sent.view, .peer = to, .tag = tag, .where = where, .packed = sent.packed()};
  }

  template <class Data>
  Result receive(Data& data, received* result, receive_kind kind, int from, int tag, location where) const {
    if constexpr (constexpr misuse found = misuse_of_output<Data>(); found != misuse::none) {
      return refuse<found, Data>();
    } else {
      if (result != nullptr) *result = {};
      const form_of<Data> arrived{data};
      return self().issue_messages({false, arrived.view, from, tag, where, result, kind, arrived.packed()},
                                   {.data = nothing, .where = where});
    }
  }
};

// What `compressed` returns. It has only the allreduce of buffers, which it passes on to `Target`.
template <class Target, class Result, bool Deferred>
class compressed_calls : buffer_calls<compressed_calls<Target, Result, Deferred>, device::cpu, Result, Deferred> {
  using base = buffer_calls<compressed_calls, device::cpu, Result, Deferred>;

 public:
  // NOLINTNEXTLINE(modernize-pass-by-value): some targets cannot be copied
  compressed_calls(const Target& target, compression wanted) : target_{target}, wanted_{wanted} {}

  using base::allreduce;

 private:
  friend base;

  template <collective Kind>
  Result issue(const arguments& args, auto /*callable*/, std::source_location where) const {
    return target_.template issue_compressed<Kind>(args, wanted_, where);
  }

  // The results of `within` and `async` are temporaries, which this may outlive.
  std::conditional_t<std::copy_constructible<Target>, Target, const Target&> target_;
  compression wanted_;
};

// NOLINTEND(modernize-use-nodiscard)
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace rondo::detail
