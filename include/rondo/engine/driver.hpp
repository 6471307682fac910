// What the typed face asks of a device. This is the driver for host memory; engine/gpu/ has the other.
#pragma once

#include <memory>
#include <optional>
#include <rondo/device/cpu.hpp>
#include <rondo/engine/async/async_queue.hpp>
#include <source_location>
#include <span>
#include <string>

namespace rondo::detail {

// A GPU's stream without its type, or nothing for a call that is not on one.
using any_stream = std::optional<void*>;

template <class Device>
struct driver {
  static constexpr bool is_gpu = false;

  // Collective, once a communicator is set up. `whole` is the one that it was made from, or null.
  static void attach(comm_impl& /*s*/, const comm_impl* /*whole*/) {}

  // Whether the buffers that a call uses lie where they should.
  static arg_error inspect(comm_impl& /*s*/, collective /*kind*/, const arguments& /*given*/) { return {}; }
  static arg_error inspect(comm_impl& /*s*/, const p2p_pair& /*pair*/) { return {}; }

  // These three block. A batch must have its turn, and messages must have been checked.
  template <collective Kind>
  [[gnu::always_inline]] static void run(comm_impl& s, const arguments& given, std::source_location where,
                                         arg_error known) {
    s.run<Kind>(given, where, known);
  }
  static void run(comm_impl& s, const std::deque<queued_call>& all) { run_on_host(s, all); }
  static void exchange(comm_impl& s, std::span<p2p_pair> pairs, interval timeout) {
    exchange_messages(s, pairs, timeout);
  }

  static void submit(comm_impl& s, const std::shared_ptr<pending_ops>& entry, any_stream /*stream*/) {
    async_queue<Device>::of(s)->submit(entry);
  }

  static os::mapping allocate(comm_impl& s, const call_header& made, std::uint64_t count, std::source_location where) {
    return s.allocate(made, count, where);
  }
};

// A blocking send, receive or both. Its refusal takes no number, since no other rank counts these calls.
template <class Device>
void exchange_one(comm_impl& s, p2p_pair pair, interval timeout) {
  s.require_open();
  const arg_error late = check_timeout(timeout);
  const std::string complaint = pair.complaint(s.size(), late ? late : driver<Device>::inspect(s, pair));
  if (!complaint.empty()) s.reject(complaint);
  driver<Device>::exchange(s, {&pair, 1}, timeout);
}

}  // namespace rondo::detail
