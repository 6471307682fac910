// What a transport policy must provide: it moves labelled bytes between two ranks, and never blocks.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <rondo/core/fingerprint.hpp>
#include <rondo/core/link_costs.hpp>
#include <rondo/core/residence.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo {
namespace detail {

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
  std::uint64_t communicator = 0;  // with the tag, the queue
  std::uint32_t tag = 0;
  std::uint32_t call = 0;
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

// One send or receive. It stays at its address, and its bytes stay valid, until it is no longer pending or is
// cancelled.
struct transfer {
  enum class status : std::uint8_t { pending, done, refused, lost };

  int peer = 0;  // another rank of the job
  envelope label;
  std::byte* data = nullptr;  // label.bytes of them, which a send only reads
  status state = status::pending;
  residence where{};        // of the bytes
  std::uint32_t steps = 0;  // a transport may count it up as bytes move, so that a long transfer is not taken for stuck
  const char* cause = nullptr;  // of its loss, if that may be anything but the peer's going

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

// A receive takes the oldest message from its peer in its queue. If the two labels are equal it copies the bytes and is
// done; if not, it is refused and is given the message's label. A send is done once its buffer may be reused, and may
// wait for its receive, but holds up no other queue. A transfer whose peer is known to be gone may be lost. `progress`
// advances all transfers and says whether anything moved. After `cancel` no pending transfer or buffer of that
// communicator is touched again. Any of them may throw. One transport serves all of a job's communicators, and one
// thread at a time calls it.
//
// It may also have:
//   link_costs costs() const            for the cost model, the same on all ranks
//   void watch(std::vector<pollfd>&)    descriptors that end a sleep; without it a long wait polls every millisecond,
//                                       as it does if this returns a bool that is false
//   void drain()                        called now and then, from the control thread
//   bool delivered()                    whether destroying it now would lose nothing that was reported as sent
//   bool shares_memory() const          whether a host's ranks may run collectives in shared memory instead
//   std::optional<std::uint64_t> takes_device_memory(const transfer& sample) const
//                                       the length from which it takes transfers in the same memory as the sample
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

inline constexpr std::uint32_t p2p_tag_bit = 1U << 31;     // set in the tag of a `send`, and clear in a collective's
inline constexpr std::uint32_t device_tag_bit = 1U << 30;  // in a collective's, if either end may be in a GPU's memory

// A message that was reported as sent, and that its receiver has thrown away or can no longer get.
struct unreceived_message {
  int peer;  // a rank of the job
  bool incoming;
  transport::envelope label;
};

// Of one pair of ranks, how many such messages are worth a warning each.
inline constexpr std::size_t max_unreceived_warnings = 3;

inline bool between_devices(const transport::envelope& label) {
  return (label.tag & (p2p_tag_bit | device_tag_bit)) == device_tag_bit;
}

// What the cost model assumes of the shared-memory transport.
inline constexpr transport::link_costs ring_costs{.latency_ns = 300, .message_ns = 150, .megabytes_per_second = 10000};

}  // namespace detail
}  // namespace rondo
