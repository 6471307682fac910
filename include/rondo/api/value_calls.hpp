// The calls that return one value, and the sums over a distributed array. They always block. Each is one call of
// calls.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <rondo/api/array_sum.hpp>
#include <rondo/api/calls.hpp>
#include <span>
#include <utility>

namespace rondo::detail {

// NOLINTBEGIN(performance-unnecessary-value-param): an operator is taken by value so that a function decays

template <class Self, class Device, class Result, bool Deferred>
class value_calls : public buffer_calls<Self, Device, Result, Deferred> {
  using base = buffer_calls<Self, Device, Result, Deferred>;
  using location = std::source_location;

 public:
  using base::allreduce, base::broadcast, base::exscan, base::reduce, base::scan, base::scatter;

  template <value_argument T>
  [[nodiscard("rondo: broadcast of one value returns it; write x = world.broadcast(x, root)")]] T broadcast(
      const T& value, int root, location where = location::current()) const {
    return with_copy<collective::broadcast, false>(value, [&]<bool HostValue>(auto& data) {
      this->template move<collective::broadcast, decltype(data), decltype(data), HostValue>(data, data, root, nullptr,
                                                                                            where);
    });
  }

  template <value_argument T, operator_after<T> Op = sum_t>
  [[nodiscard("rondo: allreduce of one value returns the result; write x = world.allreduce(x)")]] T allreduce(
      const T& value, Op op = {}, location where = location::current()) const {
    return fold_value<collective::allreduce>(value, 0, op, where);
  }

  // The result on the root, and nothing elsewhere.
  template <value_argument T, operator_after<T> Op = sum_t>
  [[nodiscard("rondo: reduce of one value returns the result; write auto x = world.reduce(value, root)")]]
  std::optional<T> reduce(const T& value, int root, Op op = {}, location where = location::current()) const {
    const T result = fold_value<collective::reduce>(value, root, op, where);
    return own_rank() == root ? std::optional<T>{result} : std::nullopt;
  }

  template <value_argument T, operator_after<T> Op = sum_t>
  [[nodiscard("rondo: scan of one value returns the result; write x = world.scan(x)")]] T scan(
      const T& value, Op op = {}, location where = location::current()) const {
    return fold_value<collective::scan>(value, 0, op, where);
  }

  template <value_argument T, operator_after<T> Op>
  [[nodiscard("rondo: exscan of one value returns the result; write x = world.exscan(x, op, on_rank_0)")]] T exscan(
      const T& value, Op op, const std::type_identity_t<T>& on_rank_0, location where = location::current()) const {
    const T result = fold_value<collective::exscan>(value, 0, op, where);
    return own_rank() == 0 ? on_rank_0 : result;
  }

  // Of a sum, rank 0 gets zero.
  template <value_argument T, operator_after<T> Op = sum_t>
  [[nodiscard("rondo: exscan of one value returns the result; write x = world.exscan(x)")]] T exscan(
      const T& value, Op op = {}, location where = location::current()) const {
    constexpr bool sums = std::same_as<Op, sum_t> || opcode_of_functor<T, Op>() == opcode::sum;
    refuse_misuse<misuse_if(!sums, misuse::no_first_value), T, Op>();
    T zero = value;
    std::ranges::fill(std::as_writable_bytes(std::span<T, 1>{&zero, 1}), std::byte{});
    return exscan(value, op, zero, where);
  }

  // This rank's one element of the root's `values`.
  template <class Values>
  [[nodiscard]] auto scatter(const Values& values, int root, location where = location::current()) const {
    element_in<const Values> mine{};
    refuse_misuse<mistake_on_host<Values>, Values>();
    if constexpr (mistake_on_host<Values> == misuse::none) scatter(values, std::span{&mine, 1}, root, where);
    return mine;
  }

  // MPI's arguments, and its order of them.
  template <class T>
  void broadcast(T* /*data*/, std::integral auto /*count*/, int /*root*/) const {
    refuse_misuse<misuse::address, T*, int>();
  }
  template <class In, class Out>
  void allreduce(In* /*in*/, Out* /*out*/, std::integral auto /*count*/, const auto& /*op*/) const {
    refuse_misuse<misuse::address, In*, Out*, int>();
  }
  template <class In, class Out, operator_after<In> Op>
  void reduce(In&& /*in*/, Out&& /*out*/, Op /*op*/, int /*root*/) const {
    refuse_misuse<misuse::root_first, In, Out, Op>();
  }
  template <class Data, operator_after<Data> Op>
  Data reduce(Data&& data, Op /*op*/, int /*root*/) const {
    refuse_misuse<misuse::root_first, Data, Op>();
    return std::forward<Data>(data);
  }

  // Sums over a distributed array

  // The fold of an array of `total` elements, of which this rank has those from index `first`.
  template <buffer Values>
  [[nodiscard]] auto sum(const Values& values, std::integral auto first, std::integral auto total,
                         location where = location::current()) const {
    return sum_terms<false>(values, values, first, total, where);
  }

  // The same for the products of two arrays' elements.
  template <buffer Left, buffer Right>
  [[nodiscard]] auto dot(const Left& x, const Right& y, std::integral auto first, std::integral auto total,
                         location where = location::current()) const {
    return sum_terms<true>(x, y, first, total, where);
  }

 protected:
  value_calls() = default;  // NOLINT(bugprone-crtp-constructor-accessibility): `calls` lies between

  [[nodiscard]] int own_rank() const { return this->place().first; }
  [[nodiscard]] std::size_t ranks() const { return static_cast<std::size_t>(this->place().second); }

  // The first mistake in a call that must block, and would otherwise have the mistakes `Found`.
  template <misuse... Found>
  static constexpr misuse mistake = first_misuse(misuse_if(Deferred, misuse::must_block), Found...);

  template <class In, misuse... Found>
  static constexpr misuse mistake_on_host =
      mistake<misuse_of_buffer<In>(), misuse_if(!base::on_cpu, misuse::host_only), Found...>;

 private:
  // Returns a copy of `value`, on which `call` has made a call. On a GPU, a single value's plan keeps to the host only
  // in an allreduce and a broadcast.
  template <collective Kind, bool AsOneElement, class T>
  [[nodiscard]] T with_copy(const T& value, auto call) const {
    constexpr bool on_any_device = single_value<T> && (Kind == collective::allreduce || Kind == collective::broadcast);
    constexpr misuse found = on_any_device ? mistake<misuse_of_buffer<T>()> : mistake_on_host<T>;
    T result = value;
    if constexpr (found != misuse::none) {
      refuse_misuse<found, T>();
    } else if constexpr (single_value<T> || AsOneElement) {
      std::span<T, 1> one{&result, 1};
      call.template operator()<on_any_device>(one);
    } else {
      call.template operator()<false>(result);
    }
    return result;
  }

  // A user's operator gets a whole array if it takes one. Any other works entry by entry.
  template <collective Kind, class T, class Op>
  [[nodiscard]] T fold_value(const T& value, int root, const Op& op, location where) const {
    constexpr bool takes_whole =
        opcode_of_functor<T, Op>() == opcode::custom && std::is_invocable_r_v<T, const Op&, const T&, const T&>;
    return with_copy<Kind, takes_whole>(value, [&]<bool HostValue>(auto& data) {
      this->template fold<Kind, decltype(data), decltype(data), HostValue>(data, data, root, op, nullptr, where);
    });
  }

  template <bool Dot, class Left, class Right>
  [[nodiscard]] auto sum_terms(const Left& x, const Right& y, auto first, auto total, location where) const {
    refuse_misuse<mistake<misuse_of_pair<Left, Right>()>, Left, Right>();
    static_assert(base::on_cpu, "rondo: sum and dot take arrays in host memory");
    return sum_array<Dot, std::ranges::range_value_t<Left>>(
        x, y, static_cast<std::uint64_t>(first), static_cast<std::uint64_t>(total),
        [&](const arguments& args) { this->template issue_now<collective::sum_array>(args, where); });
  }
};

// NOLINTEND(performance-unnecessary-value-param)

}  // namespace rondo::detail
