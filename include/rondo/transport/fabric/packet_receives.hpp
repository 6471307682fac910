// Receives packets as tagged messages, into a few bounce buffers, for a library that does not deliver them by itself.
//
// All have one tag. A tag for each sender would need wildcard receives, and the `shm` provider of libfabric 1.17 does
// not match unexpected messages against those.
#pragma once

#include <algorithm>
#include <rondo/core/alignment.hpp>
#include <rondo/transport/fabric/endpoint.hpp>
#include <vector>

namespace rondo::detail {

// It must outlive the endpoint, which holds its requests.
class packet_receives {
 public:
  // There are as many buffers as stay in cache together.
  packet_receives(fabric_endpoint& endpoint, std::size_t packet_bytes)
      : endpoint_{endpoint},
        packet_bytes_{packet_bytes},
        stride_{round_up(packet_bytes, std::size_t{4096})},
        requests_(std::clamp<std::size_t>((256 << 10) / packet_bytes, 3, 32)),
        buffers_{endpoint.alloc_registered(skew + (requests_.size() * stride_)) + skew} {
    for (fabric_request& each : requests_) {
      each.queue = &completed_;
      unposted_.push_back(&each);
    }
    post();
  }
  packet_receives(const packet_receives&) = delete;
  packet_receives& operator=(const packet_receives&) = delete;
  ~packet_receives() = default;

  // Polls the endpoint, and returns whether anything moved. Buffers are reposted here, and not on delivery, to keep
  // that cost out of a message's latency. A receive that fails is dropped: its sender has died, or sees the failure
  // too.
  bool poll(packet_sink& sink) {
    if (!unposted_.empty()) post();
    const bool moved = endpoint_.poll() || !completed_.empty();
    while (delivered_ < completed_.size()) {
      const fabric_request& next = *unposted_.emplace_back(completed_[delivered_]);
      ++delivered_;
      if (next.state == fabric_request::status::done) sink.deliver({buffer_of(next), next.bytes});
    }
    completed_.clear();
    delivered_ = 0;
    return moved;
  }

  // Returns whether all buffers are now waiting for a packet.
  [[gnu::noinline]] bool post() {
    while (!unposted_.empty() &&
           endpoint_.receive({packet_tag, buffer_of(*unposted_.back()), packet_bytes_}, *unposted_.back()))
      unposted_.pop_back();
    return unposted_.empty() && completed_.empty();
  }

 private:
  // Every buffer starts at this offset in a page, which differs from that of the buffers that are sent from.
  static constexpr std::size_t skew = 1024;

  [[nodiscard]] std::byte* buffer_of(const fabric_request& request) const {
    return buffers_ + (static_cast<std::size_t>(&request - requests_.data()) * stride_);
  }

  fabric_endpoint& endpoint_;
  std::size_t packet_bytes_, stride_;
  std::vector<fabric_request> requests_;
  std::byte* buffers_;
  std::vector<fabric_request*> unposted_, completed_;
  std::size_t delivered_ = 0;  // of `completed_`; it is kept here because a delivery may throw
};

}  // namespace rondo::detail
