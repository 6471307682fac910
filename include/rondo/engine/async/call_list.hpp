// Calls that are validated now and run later: one async call, or a batch.
#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <rondo/engine/p2p/p2p_request.hpp>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

// A collective that owns everything that it points to, but for the user's buffers.
struct queued_call {
  // A refused call. It has no `dispatch`, and only takes its number.
  explicit queued_call(std::source_location at) : where{at} {}

  queued_call(const comm_impl& comm, const erased_call& call)
      : header{make_header(call.kind, call.args, comm.rank(), comm.size())},
        args{make_args(header, call.args, comm.rank())},
        where{call.where},
        bad_args{validate(header, args, call.args, comm.rank(), comm.size())} {
    if (bad_args) return;
    dispatch = call.dispatch;
    if (call.args.shares != nullptr) shares = std::make_shared<uneven_shares>(std::move(*call.args.shares));
    if (args.parts != nullptr) parts = std::make_shared<held_parts>(*args.parts);
    args.parts = parts.get();
    op = call.op;
    if (op) args.fold.callable = op.get();
    const bool only_sends = args.kind == collective::broadcast && args.in != nullptr;
    if (args.in != nullptr) packed_in = retain(call.args.packed_in);
    if (args.out != nullptr && !only_sends) packed_out = retain(call.args.packed_out);
  }

  // Before and after a call on strided buffers. An output that the call may leave partly alone is packed too.
  void pack() const {
    if (packed_in) packed_in->pack();
    if (packed_out && packed_out != packed_in && (args.kind == collective::exscan || args.is_displaced()))
      packed_out->pack();
  }
  void unpack() const {
    if (packed_out) packed_out->unpack(packed_out->bytes());
  }

  call_header header;
  coll_args args;
  std::source_location where;
  arg_error bad_args;
  dispatch_function dispatch = nullptr;
  std::shared_ptr<const void> op;  // the user's own operator, if the call has one
  std::shared_ptr<const uneven_shares> shares;
  std::shared_ptr<const held_parts> parts;
  std::shared_ptr<const packed_buffer> packed_in, packed_out;
};

// Whether the buffers of a call on GPU memory lie on the communicator's GPU.
inline arg_error check_buffers(const comm_impl& comm, bool on_device, const erased_call& call) {
  return on_device && comm.device ? comm.device->check_buffers(call.kind, call.args) : arg_error{};
}

inline arg_error check_buffers(const comm_impl& comm, bool on_device, const p2p_pair& pair) {
  if (pair.is_open_ended() && comm.device)
    return {"a communicator that has a GPU does not take probes, recv_up_to, any_rank or any_tag"};
  if (pair.is_open_ended() && !comm.job()->supports_probes)
    return {"probes, recv_up_to, any_rank and any_tag need a transport that has peek and withdraw"};
  if (on_device && comm.matcher)
    return {"a communicator that has taken a probe, recv_up_to, any_rank or any_tag takes no messages on a GPU"};
  return on_device && comm.device ? comm.device->check_buffers(pair) : arg_error{};
}

struct fused_calls;

struct call_list {
  // A call with bad arguments, or with an error that the caller has found, is refused. It takes its number at once,
  // since its exception may well destroy this group.
  const queued_call& add(comm_impl& comm, const erased_call& call, arg_error bad) {
    comm.require_open();
    const queued_call& added = collectives.emplace_back(comm, call);
    if (!bad) bad = added.bad_args;
    if (!bad) return added;
    const std::string reason = text(detail::to_string(added.header, call.where), ": ", explain(bad));
    collectives.pop_back();
    comm.refuse_async(call.where, reason);
  }

  [[nodiscard]] arg_error check_message_limit(const comm_impl& comm) const {
    if (messages.empty()) return {};
    const std::size_t pending = comm.async_queue ? comm.async_queue->pending_messages() : 0;
    if (messages.size() + pending <= max_pending_messages) return {};
    return {"at most # sends and receives can be pending; wait for some first", max_pending_messages};
  }

  [[nodiscard]] bool empty() const { return collectives.empty() && messages.empty(); }

  // Whether the program relies on any result of these calls. A barrier's result is that the others have come.
  [[nodiscard]] bool has_output(int rank) const {
    const auto only_sends = [&](const queued_call& call) {
      if (call.dispatch == nullptr) return true;
      const root_role sending_role = rank == call.header.root ? root_role::from : root_role::to;
      return traits_of(call.header.kind).root == sending_role && call.header.kind != collective::scatter;
    };
    const auto receives = [](const p2p_pair& pair) { return pair.receive.args.peer != no_rank; };
    return !std::ranges::all_of(collectives, only_sends) || std::ranges::any_of(messages, receives);
  }

  // "barrier at train.cpp:88", or "barrier at train.cpp:88 and 3 more calls"
  [[nodiscard]] std::string to_string() const {
    if (empty()) return "empty batch";
    const std::size_t more = collectives.size() + messages.size() - 1;
    const std::string first = collectives.empty() ? messages[0].main_half().to_string()
                                                  : detail::to_string(collectives[0].header, collectives[0].where);
    return more == 0 ? first : text(first, " and ", more, more == 1 ? " more call" : " more calls");
  }

  std::deque<queued_call> collectives;  // a deque allocates in small blocks, and never moves a call
  std::vector<p2p_pair> messages;
  std::shared_ptr<const fused_calls> fused{};  // how the collectives run, if a prepared batch on the host has kept that
};

// A group of calls in the async queue, and the state of its request. Its collectives and its messages are two parts,
// which advance separately.
struct pending_ops {
  call_list calls;
  interval timeout{};
  completion_callback on_completion;
  std::function<void()> device_work;   // if set, the queue runs this in place of the collectives
  std::function<void()> on_stall;      // if set, runs now and then while the messages make no progress
  std::shared_ptr<job_context> wakes;  // if set, a thread waits for the end on this job's transport
  bool has_request = false;
  unsigned known_failures = 0;     // the job's count when the calls were submitted
  std::exception_ptr failure{};    // the first, if there are several
  int parts = 0;                   // how many have not ended
  bool in_flight = false;          // the messages have not ended
  std::uint64_t serial = 0;        // counts those with messages
  std::atomic<bool> done = false;  // stored with release, after the callback; nothing changes afterwards
};

}  // namespace rondo::detail
