// Calls that are written down now and run later: one async call, or a batch.
#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <rondo/engine/p2p/p2p_request.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace rondo::detail {

// A collective that owns all that its work points to, but for the user's buffers.
struct queued_call {
  // A refused call, which has no `dispatch` and only takes its number.
  explicit queued_call(std::source_location at) : where{at} {}

  template <collective Kind, class Callable>
  [[gnu::always_inline]] queued_call(std::integral_constant<collective, Kind> /*kind*/, const comm_impl& s,
                                     const arguments& given, Callable callable, std::source_location at)
      : made{make_header(Kind, given, s.rank(), s.size())},
        task{make_args(made, given, s.rank())},
        where{at},
        found{validate(made, task, given, s.rank(), s.size())} {
    if (found) return;
    dispatch = &comm_impl::dispatch<Kind>;
    if (given.shares != nullptr) shares = std::make_unique<uneven_shares>(std::move(*given.shares));
    if constexpr (std::is_pointer_v<Callable>) {
      op = std::make_shared<std::remove_cvref_t<decltype(*callable)>>(*callable);
      task.fold.callable = op.get();
    }
  }

  call_header made;
  coll_args task;
  std::source_location where;
  arg_error found;
  void (comm_impl::*dispatch)(const coll_args&) = nullptr;
  std::shared_ptr<const void> op;
  std::unique_ptr<uneven_shares> shares;
};

struct op_group {
  // A call that is refused takes its number now, since its exception may well destroy the bundle.
  template <collective Kind>
  [[gnu::always_inline]] const queued_call& add(comm_impl& s, const arguments& given, auto callable,
                                                std::source_location where, arg_error known = {}) {
    s.require_open();
    const queued_call& o =
        collectives.emplace_back(std::integral_constant<collective, Kind>{}, s, given, callable, where);
    if (known || o.found) refuse_last(s, known ? known : o.found);
    return o;
  }

  [[noreturn, gnu::cold]] void refuse_last(comm_impl& s, arg_error found) {
    const std::source_location where = collectives.back().where;
    const std::string complaint = text(detail::to_string(collectives.back().made, where), ": ", explain(found));
    collectives.pop_back();
    s.refuse_async(where, complaint);
  }

  [[nodiscard]] arg_error excess(const comm_impl& s) const {
    if (messages.empty() ||
        messages.size() + (s.async_queue ? s.async_queue->pending_messages() : 0) <= max_pending_messages)
      return {};
    return {"at most # sends and receives can be pending; wait for some first", max_pending_messages};
  }

  [[nodiscard]] bool empty() const { return collectives.empty() && messages.empty(); }

  // Whether the program relies on anything from it. A barrier's output is that the others have come.
  [[nodiscard, gnu::cold]] bool has_output(int rank) const {
    const auto only_sends = [&](const queued_call& o) {
      if (o.dispatch == nullptr) return true;
      return traits_of(o.made.kind).root == (rank == o.made.root ? root_role::from : root_role::to) &&
             (o.made.kind != collective::scatter);
    };
    const auto receives = [](const p2p_pair& p) { return p.receive.order.peer != no_rank; };
    return !std::ranges::all_of(collectives, only_sends) || std::ranges::any_of(messages, receives);
  }

  // "barrier at train.cpp:88", and after it " and 3 more calls"
  [[nodiscard, gnu::cold]] std::string to_string() const {
    if (empty()) return "empty batch";
    const std::size_t more = collectives.size() + messages.size() - 1;
    const std::string first = collectives.empty() ? messages[0].named().to_string()
                                                  : detail::to_string(collectives[0].made, collectives[0].where);
    return more == 0 ? first : text(first, " and ", more, more == 1 ? " more call" : " more calls");
  }

  std::deque<queued_call> collectives;  // in small blocks, which the allocator has at hand, and never moved
  std::vector<p2p_pair> messages;
};

using completion_callback = std::function<void(std::exception_ptr)>;

struct pending_ops {
  op_group calls;
  interval timeout{};
  completion_callback on_completion;
  std::function<void()> device_work;  // if set, takes the collectives' turn in their place
  std::function<void()> delivery;     // if set, runs once the messages have arrived
  bool has_request = false;
  unsigned known_failures = 0;     // of the job, when it was submitted
  std::exception_ptr failure{};    // the first
  int parts = 0;                   // of collectives and messages, how many have not ended
  bool in_flight = false;          // its messages have not
  std::atomic<bool> done = false;  // stored with release, after the callback; nothing changes afterwards
};

}  // namespace rondo::detail
