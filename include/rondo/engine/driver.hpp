// What the typed face asks of a device. This is the driver for host memory; engine/gpu/ has the other.
#pragma once

#include <memory>
#include <optional>
#include <rondo/device/cpu.hpp>
#include <rondo/engine/backlog.hpp>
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
  static void attach(session& /*s*/, const session* /*whole*/) {}

  // Whether the buffers that a call uses lie where they should.
  static flaw inspect(session& /*s*/, collective /*kind*/, const arguments& /*given*/) { return {}; }
  static flaw inspect(session& /*s*/, const message_pair& /*pair*/) { return {}; }

  // These three block. A batch must have its turn, and messages must have been checked.
  template <collective Kind>
  [[gnu::always_inline]] static void run(session& s, const arguments& given, std::source_location where, flaw known) {
    s.run<Kind>(given, where, known);
  }
  static void run(session& s, const std::deque<order>& all) { run_on_host(s, all); }
  static void exchange(session& s, std::span<message_pair> pairs, interval timeout) {
    exchange_messages(s, pairs, timeout);
  }

  static void submit(session& s, const std::shared_ptr<pending_bundle>& entry, any_stream /*stream*/) {
    backlog<Device>::of(s)->submit(entry);
  }

  static os::mapping allocate(session& s, const call& made, std::uint64_t count, std::source_location where) {
    return s.allocate(made, count, where);
  }
};

// A blocking send, receive or both. Its refusal takes no number, since no other rank counts these calls.
template <class Device>
void exchange_one(session& s, message_pair pair, interval timeout) {
  s.require_open();
  const flaw late = flaw_in_timeout(timeout);
  const std::string complaint = pair.complaint(s.size(), late ? late : driver<Device>::inspect(s, pair));
  if (!complaint.empty()) s.reject(complaint);
  driver<Device>::exchange(s, {&pair, 1}, timeout);
}

}  // namespace rondo::detail
