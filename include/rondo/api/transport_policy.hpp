// What a transport policy must provide: it moves labelled bytes between two ranks, and never blocks.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <rondo/core/fingerprint.hpp>
#include <rondo/core/link_costs.hpp>
#include <rondo/core/memory_type.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo {
namespace detail {

// Set in the tag of a point-to-point message, and clear in that of a collective's message.
inline constexpr std::uint32_t p2p_tag_bit = 1U << 31;

// An envelope's `call` holds the fingerprint of the call's types, and above it the low bits of its number.
constexpr std::uint32_t call_field(std::uint64_t number, fingerprint types) {
  return static_cast<std::uint32_t>(number << fingerprint::bits) | types.value;
}

constexpr bool call_fields_match(std::uint32_t a, std::uint32_t b) {
  return a == b || ((a ^ b) >> fingerprint::bits == 0 && fingerprint{a}.matches({b}));
}

}  // namespace detail

namespace transport {

// Travels with every message. It has no padding, so it can be sent as it is.
struct envelope {
  std::uint64_t communicator = 0;  // together with the tag, it identifies the matching queue
  std::uint32_t tag = 0;
  std::uint32_t call = 0;  // this and the signature let the receiver detect a mismatched call
  std::uint64_t signature = 0;
  std::uint64_t bytes = 0;

  bool operator==(const envelope& other) const {
    return same_queue(other) && signature == other.signature && bytes == other.bytes &&
           detail::call_fields_match(call, other.call);
  }

  [[nodiscard]] bool same_queue(const envelope& other) const {
    return communicator == other.communicator && tag == other.tag;
  }
};

// What a probe looks for.
struct message_filter {
  int peer = 0;
  std::uint64_t communicator = 0;
  std::optional<std::uint32_t> tag{};  // unset for any message of the program's, as opposed to a collective's

  [[nodiscard]] bool accepts(const envelope& label) const {
    return label.communicator == communicator && (tag ? label.tag == *tag : (label.tag & detail::p2p_tag_bit) != 0);
  }
};

// One send or receive. It stays at its address, and its bytes stay valid, until it is no longer pending or is
// cancelled.
struct transfer {
  enum class status : std::uint8_t { pending, done, refused, lost };

  int peer = 0;  // another rank of the job
  envelope label;
  std::byte* data = nullptr;  // label.bytes of them, which a send only reads
  status state = status::pending;
  residence where{};  // the memory type of `data`

  // A transport may increment this as bytes move, so that a long transfer is not mistaken for a stalled one.
  std::uint32_t steps = 0;

  // Why the transfer was lost. It stays null where the only possible cause is that the peer has gone.
  const char* cause = nullptr;

  void lose(const char* why = nullptr) {
    state = status::lost;
    cause = why;
  }
};

// What a transport is built from. The engine implements it, and it outlives the transport.
class context {
 public:
  context(const context&) = delete;
  context& operator=(const context&) = delete;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] virtual bool same_host(int a, int b) const = 0;

  // Every rank's bytes, in rank order. It is collective, and meant for a transport's constructor to exchange addresses.
  [[nodiscard]] virtual std::vector<std::string> allgather(std::string_view mine) const = 0;

  // Adds a line to what a communicator's `describe` says.
  virtual void remark(std::string_view line) = 0;

 protected:
  context(int own_rank, int job_size) : rank_{own_rank}, size_{job_size} {}
  ~context() = default;

 private:
  int rank_, size_;
};

}  // namespace transport

// One transport serves all of a job's communicators. One thread at a time calls it, and any member may throw.
//
//   receive    matches the oldest message from its peer with the same communicator and tag. If the two labels are
//              equal, the bytes are copied and the transfer is `done`. Otherwise it is `refused`, and gets the
//              message's label.
//   send       is `done` once its buffer may be reused. It may wait for its receive, but must not hold up messages
//              with another communicator or tag.
//   progress   advances all transfers, and returns whether anything moved. It may mark a transfer as `lost` if the
//              peer is known to be gone.
//   cancel     after it returns, the transport never touches that communicator's pending transfers or their buffers.
//
// These members are optional:
//
//   link_costs costs() const            for the cost model; must be the same on all ranks
//   void watch(std::vector<pollfd>&)    adds descriptors that signal progress. Without it a wait polls, at least
//                                       every millisecond. It may instead return a bool, where false asks for polling.
//   void drain()                        called periodically, from the control thread
//   bool delivered()                    whether destroying it now would lose nothing that was reported as sent
//   bool shares_memory() const          whether a host's ranks may run collectives in shared memory instead
//   std::optional<envelope> peek(const message_filter&) const
//                                       the oldest message that has arrived and that no receive has taken
//   bool withdraw(transfer&)            takes back a receive, unless a message has matched it. With these two, a
//                                       refused message must stay first in its queue. Probes, wildcards, recv_up_to
//                                       and cancel need them.
//   bool supports_probes() const        false if a wrapper has those two, but what it wraps does not
//   std::optional<std::uint64_t> takes_device_memory(const transfer& sample) const
//                                       the least length at which it accepts buffers in the sample's kind of memory
template <class T>
concept transport_policy =
    std::constructible_from<T, transport::context&> && requires(T& t, transport::transfer& item) {
      { T::name() } -> std::convertible_to<std::string_view>;
      t.send(item);
      t.receive(item);
      { t.progress() } -> std::same_as<bool>;
      t.cancel(item.label.communicator);
    };

namespace detail {

// The tag of a collective's message is that of its segment, modulo the plan's depth, with any of these bits.
struct tag_bits {
  static constexpr std::uint32_t in_graph = 1 << 8;       // of a call that a graph replays, beside the numbered calls
  static constexpr std::uint32_t grant = 1 << 9;          // says where in peer memory the sender may write
  static constexpr std::uint32_t among_gpus = 1 << 10;    // of an exchange among a host's GPU ranks
  static constexpr std::uint32_t peer_control = 1 << 11;  // of the protocol for sends and receives over peer memory
  static constexpr std::uint32_t arrival = 1 << 12;       // says that the sender has come to make a subgroup
  static constexpr std::uint32_t never_sent = 1 << 13;    // of a receive that only keeps a transport polling its peer
};

// A message that was reported as sent, and that its receiver has thrown away or can no longer get.
struct unreceived_message {
  int peer;  // a rank of the job
  bool incoming;
  transport::envelope label;
};

// The most such messages that are reported for one pair of ranks.
inline constexpr std::size_t max_unreceived_warnings = 3;

// What the cost model assumes of the shared-memory transport.
inline constexpr transport::link_costs ring_costs{
    .latency_ns = 300, .message_ns = 150, .megabytes_per_second = 10000, .connection_ns = 100'000};

}  // namespace detail
}  // namespace rondo
