// The interface that rondo needs from UCX and libfabric: an endpoint that carries packets, or else tagged messages,
// reliably. It corresponds to a UCX worker, or to a libfabric endpoint with its completion queue.
#pragma once

#include <array>
#include <cstdint>
#include <rondo/core/memory_type.hpp>
#include <rondo/device/cpu/copy.hpp>
#include <rondo/os/descriptor.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

inline constexpr int tag_bits = 48;  // Slingshot has no more
inline constexpr std::uint64_t packet_tag = 0;

// One message's bytes and tag.
struct tagged_buffer {
  std::uint64_t tag;
  std::byte* data;
  std::size_t bytes;
  transport::residence where{};
};

// One send or receive. While it is pending it must stay at its address, unless its endpoint is destroyed first.
struct fabric_request {
  enum class status : std::uint8_t { idle, pending, done, failed };

  // These three are the endpoint's. `context` comes first, so that the context of a completion is the request's
  // address.
  std::array<void*, 8> context{};
  void* handle = nullptr;
  tagged_buffer message{};

  std::size_t place = 0;  // its index among the endpoint's pending requests
  status state = status::idle;
  std::size_t bytes = 0;                          // the length received
  const char* cause = nullptr;                    // why it failed
  std::vector<fabric_request*>* queue = nullptr;  // if it is set, the request is added to it as it completes
};

// A packet that is being sent. Its header lies in a bounce buffer, which has room for the payload too. The payload is
// the caller's memory, so it must be gathered if the library will still need it after `send_packet` has returned.
struct outgoing_packet {
  // Copies the payload behind the header, and returns the whole packet.
  std::span<std::byte> gather() {
    cpu::copy(buffer + gathered_bytes, payload.data(), payload.size());
    gathered_bytes += std::exchange(payload, {}).size();
    return {buffer, gathered_bytes};
  }

  fabric_request request;
  std::byte* buffer = nullptr;  // from `alloc_registered`
  std::size_t gathered_bytes = 0;
  std::span<const std::byte> payload;
};

// What a library knows of its connection to a peer.
struct fabric_path {
  bool on_hardware = false;
  std::uint64_t megabytes_per_second = 0;  // zero if it is unknown
};

class packet_sink {
 public:
  // The bytes last only for this call. It may send packets, but must not poll.
  virtual void deliver(std::span<const std::byte> packet) = 0;

 protected:
  ~packet_sink() = default;
};

// Neither library can cancel a send, or a receive that has been matched. Without the peer's help, the only way to make
// a library release such a buffer is to destroy the endpoint.
class fabric_endpoint {
 public:
  using peer_handle = std::size_t;

  fabric_endpoint() = default;
  fabric_endpoint(const fabric_endpoint&) = delete;
  fabric_endpoint& operator=(const fabric_endpoint&) = delete;
  virtual ~fabric_endpoint() = default;

  [[nodiscard]] virtual std::string address() const = 0;

  // Does not report a failure: the sends to that peer fail instead.
  virtual peer_handle connect(std::string_view to) = 0;

  // Allocates memory that lives as long as the endpoint, and needs no registration for each message.
  virtual std::byte* alloc_registered(std::size_t bytes) = 0;

  // Has `poll` pass incoming packets to `sink`, perhaps out of order. Returns false if packets come as messages with
  // `packet_tag` instead, for which the caller must post receives.
  virtual bool set_packet_sink(packet_sink& /*sink*/) { return false; }

  // These three return false if the library's queue is full: poll, and try again. Otherwise the request is pending or
  // complete.
  virtual bool send_packet(peer_handle to, outgoing_packet& packet) = 0;
  virtual bool send(peer_handle to, const tagged_buffer& what, fabric_request& request) = 0;
  virtual bool receive(const tagged_buffer& into, fabric_request& request) = 0;

  // Cancels a receive that no message will match. It then completes as failed.
  virtual void cancel_receive(fabric_request& request) = 0;

  // Drives the library, and returns whether it made progress.
  virtual bool poll() = 0;

  // Adds a descriptor that becomes readable when `poll` has work. Returns false if the library has none, or has work
  // now.
  virtual bool arm(os::poll_set& set) = 0;

  [[nodiscard]] virtual fabric_path path_to(peer_handle peer) const = 0;

  // Whether the library can transfer this sample of GPU memory, and so other memory of its kind.
  virtual bool supports_memory(const tagged_buffer& sample) = 0;

  // Counts the requests that have completed. While it stays the same, a caller need not scan its requests.
  [[nodiscard]] std::uint64_t completions() const { return completions_; }

 protected:
  void begin(fabric_request& request) {
    request.state = fabric_request::status::pending;
    request.place = pending_.size();
    pending_.push_back(&request);
  }

  // Completes a request, as failed unless `cause` is null.
  void end(fabric_request& request, const char* cause) {
    fabric_request* const last = pending_.back();
    last->place = request.place;
    pending_[request.place] = last;
    pending_.pop_back();
    request.state = cause == nullptr ? fabric_request::status::done : fabric_request::status::failed;
    request.cause = cause;
    if (request.queue != nullptr) request.queue->push_back(&request);
    ++completions_;
  }

  [[nodiscard]] const std::vector<fabric_request*>& pending() const { return pending_; }

 private:
  std::vector<fabric_request*> pending_;
  std::uint64_t completions_ = 0;
};

}  // namespace rondo::detail
