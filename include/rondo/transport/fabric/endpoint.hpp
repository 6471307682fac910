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
struct cargo {
  std::uint64_t tag;
  std::byte* data;
  std::size_t bytes;
  transport::residence where{};
};

// One send or receive. While it is pending it stays at its address, or its port goes first.
struct operation {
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
class port {
 public:
  using link = std::size_t;

  port() = default;
  port(const port&) = delete;
  port& operator=(const port&) = delete;
  virtual ~port() = default;

  [[nodiscard]] virtual std::string address() const = 0;

  // A failure shows in the link's sends.
  virtual link connect(std::string_view to) = 0;

  // Memory that lasts as long as the port, and costs no registration for each message.
  virtual std::byte* keep(std::size_t bytes) = 0;

  // False if the library has no room: poll, and try again. Otherwise the operation is pending or has already ended.
  virtual bool send(link to, const cargo& what, operation& op) = 0;
  virtual bool receive(const cargo& into, operation& op) = 0;

  // For a receive that no message will match. It then ends as failed.
  virtual void recall(operation& op) = 0;

  // Whether anything moved.
  virtual bool poll() = 0;

  // Whether it can send these bytes of a GPU's memory, and others like them.
  virtual bool takes(const cargo& sample) = 0;

  // Goes up whenever an operation ends.
  [[nodiscard]] std::uint64_t endings() const { return endings_; }

 protected:
  void begin(operation& op) {
    op.state = operation::status::pending;
    op.place = pending_.size();
    pending_.push_back(&op);
  }

  // `cause` is null unless it failed.
  void end(operation& op, const char* cause) {
    (pending_[op.place] = pending_.back())->place = op.place;
    pending_.pop_back();
    op.state = cause == nullptr ? operation::status::done : operation::status::failed;
    op.cause = cause;
    ++endings_;
  }

  [[nodiscard]] const std::vector<operation*>& pending() const { return pending_; }

 private:
  std::vector<operation*> pending_;
  std::uint64_t endings_ = 0;
};

// All ranks come to use the most modest of each.
struct fabric_limits {
  std::uint64_t letter_bytes;    // the longest message that the library sends in one go, and without waiting
  std::uint64_t eager_bytes;     // up to which copying costs less than asking first
  std::uint64_t fragment_bytes;  // the longest that it is given at once
  transport::link_costs costs;
};

// A library, opened for one rank. It outlives its ports.
class fabric {
 public:
  fabric() = default;
  fabric(const fabric&) = delete;
  fabric& operator=(const fabric&) = delete;
  virtual ~fabric() = default;

  virtual std::unique_ptr<port> open_port() = 0;

  std::string dialect;      // which must be the same on all ranks
  std::string description;  // for people
  bool on_hardware = false;
  fabric_limits limits{};

 protected:
  static constexpr std::uint64_t usual_fragment = 4 << 20;
  static constexpr transport::link_costs kernel_costs{.full_message_bytes = 4 << 20},
      memory_costs{.latency_ns = 400, .message_ns = 200, .megabytes_per_second = 8000, .full_message_bytes = 256 << 10},
      hardware_costs{
          .latency_ns = 2000, .message_ns = 500, .megabytes_per_second = 12000, .full_message_bytes = 1 << 20};
};

}  // namespace rondo::detail
