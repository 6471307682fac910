// What rondo asks of UCX and of libfabric: endpoints that carry tagged messages reliably.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <rondo/core/link_costs.hpp>
#include <rondo/core/residence.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

inline constexpr int tag_bits = 48;  // all that Slingshot has

// One message's bytes and tag.
struct tagged_buffer {
  std::uint64_t tag;
  std::byte* data;
  std::size_t bytes;
  transport::residence where{};
};

// One send or receive. While it is pending it stays at its address, or its port goes first.
struct fabric_request {
  enum class status : std::uint8_t { idle, pending, done, failed };

  std::array<void*, 8> context{};  // the port's own; first, so that a completion's context is its operation
  void* handle = nullptr;          // likewise
  std::size_t place = 0;           // among those that are pending
  status state = status::idle;
  std::size_t bytes = 0;  // as received
  const char* cause = nullptr;
};

// One endpoint. Neither library can take back a send, or a receive that has begun. Without the peer's help, only
// destroying their port makes it let go of their buffers.
class fabric_endpoint {
 public:
  using peer_handle = std::size_t;

  fabric_endpoint() = default;
  fabric_endpoint(const fabric_endpoint&) = delete;
  fabric_endpoint& operator=(const fabric_endpoint&) = delete;
  virtual ~fabric_endpoint() = default;

  [[nodiscard]] virtual std::string address() const = 0;

  // A failure shows in the link's sends.
  virtual peer_handle connect(std::string_view to) = 0;

  // Memory that lasts as long as the port, and costs no registration for each message.
  virtual std::byte* alloc_registered(std::size_t bytes) = 0;

  // False if the library has no room: poll, and try again. Otherwise the operation is pending or has already ended.
  virtual bool send(peer_handle to, const tagged_buffer& what, fabric_request& request) = 0;
  virtual bool receive(const tagged_buffer& into, fabric_request& request) = 0;

  // For a receive that no message will match. It then ends as failed.
  virtual void cancel_receive(fabric_request& request) = 0;

  // Whether anything moved.
  virtual bool poll() = 0;

  // Whether it can send these bytes of a GPU's memory, and others like them.
  virtual bool supports_memory(const tagged_buffer& sample) = 0;

  // Goes up whenever an operation ends.
  [[nodiscard]] std::uint64_t completions() const { return completions_; }

 protected:
  void begin(fabric_request& request) {
    request.state = fabric_request::status::pending;
    request.place = pending_.size();
    pending_.push_back(&request);
  }

  // `cause` is null unless it failed.
  void end(fabric_request& request, const char* cause) {
    (pending_[request.place] = pending_.back())->place = request.place;
    pending_.pop_back();
    request.state = cause == nullptr ? fabric_request::status::done : fabric_request::status::failed;
    request.cause = cause;
    ++completions_;
  }

  [[nodiscard]] const std::vector<fabric_request*>& pending() const { return pending_; }

 private:
  std::vector<fabric_request*> pending_;
  std::uint64_t completions_ = 0;
};

// All ranks come to use the most modest of each.
struct fabric_limits {
  std::uint64_t packet_bytes;    // the longest message that the library sends in one go, and without waiting
  std::uint64_t eager_bytes;     // up to which copying costs less than asking first
  std::uint64_t fragment_bytes;  // the longest that it is given at once
  transport::link_costs costs;
};

// A library, opened for one rank. It outlives its ports.
class fabric_context {
 public:
  fabric_context() = default;
  fabric_context(const fabric_context&) = delete;
  fabric_context& operator=(const fabric_context&) = delete;
  virtual ~fabric_context() = default;

  virtual std::unique_ptr<fabric_endpoint> open_endpoint() = 0;

  std::string provider;     // which must be the same on all ranks
  std::string description;  // for people
  bool on_hardware = false;
  fabric_limits limits{};

 protected:
  static constexpr std::uint64_t default_fragment_bytes = 4 << 20;
  static constexpr transport::link_costs kernel_costs{.full_message_bytes = 4 << 20},
      memory_costs{.latency_ns = 400, .message_ns = 200, .megabytes_per_second = 8000, .full_message_bytes = 256 << 10},
      hardware_costs{
          .latency_ns = 2000, .message_ns = 500, .megabytes_per_second = 12000, .full_message_bytes = 1 << 20};
};

}  // namespace rondo::detail
