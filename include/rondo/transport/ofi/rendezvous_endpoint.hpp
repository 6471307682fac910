// A bulk endpoint for ofi_rxm, which moves each message by RMA read in place of that provider's own rendezvous.
//
// When a peer disconnects, ofi_rxm frees the connection and only then handles the completions that are queued for it.
// A step of its rendezvous among them uses the freed connection, and the process crashes. The completion of a short
// message or of an RMA read does not. So this endpoint runs the same protocol from those:
//
//     sender                            receiver
//       |---- RTS: address and key ------->|    with the message's tag
//       |<=========== fi_read =============|
//       |<------------- FIN ---------------|    with the tag that the RTS names
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <map>
#include <rondo/transport/ofi/endpoint.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail::ofi {

class rendezvous_endpoint final : public fabric_endpoint {
 public:
  // Call it under a signal_guard.
  [[gnu::cold]] explicit rendezvous_endpoint(const shared_state& shared) : inner_{shared} {
    if (address_.size() > sizeof(rts::sender)) fail(errc::transport, "libfabric's address is too long");
  }
  rendezvous_endpoint(const rendezvous_endpoint&) = delete;
  rendezvous_endpoint& operator=(const rendezvous_endpoint&) = delete;

  // The registrations must be released before the domain that `inner_` owns.
  ~rendezvous_endpoint() override {
    for (operation* const each : refused_)
      if (each->at == stage::send_rts) each->exposed.reset();  // no peer knows of it
    for (operation& each : operations_) {
      if (each.exposed) inner_.note_read_by_peer();
      each.exposed.reset();
    }
  }

  [[nodiscard]] std::string address() const override { return address_; }

  peer_handle connect(std::string_view to) override {
    const auto known = peers_.find(to);
    return known != peers_.end() ? known->second : peers_.emplace(to, inner_.connect(to)).first->second;
  }

  std::byte* alloc_registered(std::size_t bytes) override { return inner_.alloc_registered(bytes); }

  bool send_packet(peer_handle to, outgoing_packet& packet) override {
    const std::span<std::byte> bytes = packet.gather();
    return send(to, {packet_tag, bytes.data(), bytes.size()}, packet.request);
  }

  bool send(peer_handle to, const tagged_buffer& buffer, fabric_request& request) override {
    return start(stage::send_rts, to, buffer, request);
  }

  bool receive(const tagged_buffer& into, fabric_request& request) override {
    return start(stage::receive_rts, FI_ADDR_NOTAVAIL, into, request);
  }

  void cancel_receive(fabric_request& request) override {
    operation& op = *static_cast<operation*>(request.handle);
    if (op.at != stage::receive_rts) return;
    if (op.state == fabric_request::status::pending) inner_.cancel_receive(op);
    if (std::erase(refused_, &op) != 0) finish(op, "it was cancelled");
  }

  bool poll() override {
    bool moved = inner_.poll();
    // A step may complete as it is posted, which adds to the list.
    for (std::size_t i = 0; i < completed_.size(); ++i) {  // NOLINT(modernize-loop-convert)
      advance(static_cast<operation&>(*completed_[i]));
      moved = true;
    }
    completed_.clear();
    return std::erase_if(refused_, [this](operation* op) { return post_step(*op); }) != 0 || moved;
  }

  bool arm(os::poll_set& set) override { return completed_.empty() && refused_.empty() && inner_.arm(set); }

  [[nodiscard]] fabric_path path_to(peer_handle peer) const override { return inner_.path_to(peer); }

  bool supports_memory(const tagged_buffer& sample) override { return inner_.supports_memory(sample); }

 private:
  enum class stage : std::uint8_t { send_rts, receive_fin, receive_rts, read, send_fin };

  struct rts {
    remote_buffer source;
    std::uint64_t bytes, fin_tag, sender_bytes;
    std::array<char, 56> sender;  // the address of its endpoint
  };

  // One message. Its base is the request for the present step.
  struct operation : fabric_request {
    rts* header = nullptr;  // in registered memory
    fabric_request* user = nullptr;
    peer_handle peer = 0;
    stage at = stage::send_rts;
    owned<fid_mr> exposed{};  // a send's buffer, while the peer may read it
  };

  bool start(stage first, peer_handle peer, const tagged_buffer& buffer, fabric_request& request) {
    ssize_t result = free_.empty() ? add_operations() : 0;
    if (result == 0 && first == stage::send_rts) result = expose(*free_.back(), buffer);
    if (result == -FI_EAGAIN) return false;
    begin(request);
    if (result != 0) {
      end(request, inner_.cause_of(result));
      return true;
    }
    operation& op = *free_.back();
    free_.pop_back();
    request.handle = &op;
    op.user = &request;
    op.message = buffer;
    op.peer = peer;
    enter(op, first);
    return true;
  }

  // Returns libfabric's result code.
  [[gnu::cold, gnu::noinline]] ssize_t add_operations() try {
    constexpr std::size_t page_bytes = 4096;
    for (rts& header : std::span{reinterpret_cast<rts*>(alloc_registered(page_bytes)), page_bytes / sizeof(rts)}) {
      operation& added = operations_.emplace_back();
      added.queue = &completed_;
      added.header = &header;
      free_.push_back(&added);
    }
    return 0;
  } catch (const error&) {
    return -FI_ENOMEM;  // which fails this message, and not the call that happens to be polling
  }

  // Registers the buffer for the peer to read, and writes the RTS. Returns libfabric's result code.
  ssize_t expose(operation& op, const tagged_buffer& buffer) {
    ++last_fin_tag_;
    *op.header = {
        .source{}, .bytes = buffer.bytes, .fin_tag = last_fin_tag_, .sender_bytes = address_.size(), .sender{}};
    std::ranges::copy(address_, op.header->sender.begin());
    return staging_.with_registrable(buffer, op, [&](const tagged_buffer& source) {
      return inner_.memory().expose(source, op.exposed, op.header->source);
    });
  }

  void enter(operation& op, stage next) {
    op.at = next;
    if (!post_step(op)) refused_.push_back(&op);
  }

  // Returns false if the library's queue is full.
  bool post_step(operation& op) {
    auto* const header = reinterpret_cast<std::byte*>(op.header);
    switch (op.at) {
      case stage::send_rts: return inner_.send(op.peer, {op.message.tag, header, sizeof(rts)}, op);
      case stage::receive_fin: return inner_.receive({op.header->fin_tag, header, 0}, op);
      case stage::receive_rts: return inner_.receive({op.message.tag, header, sizeof(rts)}, op);
      case stage::read: return inner_.read(op.peer, op.header->source, op.message, op);
      // An injected FIN could be lost if the endpoint were closed as soon as the receive has completed.
      case stage::send_fin: return inner_.send_with_completion(op.peer, {op.header->fin_tag, header, 0}, op);
    }
    return false;
  }

  // Goes on from a step that has completed. A receive has all its data by the time of the FIN, whatever becomes of
  // that.
  void advance(operation& op) {
    if (op.at == stage::send_fin) return finish(op, nullptr);
    if (op.at == stage::receive_fin || op.cause != nullptr) return finish(op, op.cause);
    if (op.at == stage::send_rts) return enter(op, stage::receive_fin);
    if (op.at == stage::read) return enter(op, stage::send_fin);
    const rts& header = *op.header;
    if (op.bytes != sizeof header || header.bytes != op.message.bytes || header.sender_bytes > header.sender.size())
      return finish(op, "a message had the wrong length");
    op.peer = connect({header.sender.data(), header.sender_bytes});
    enter(op, stage::read);
  }

  void finish(operation& op, const char* cause) {
    op.exposed.reset();
    staging_.release(op);
    op.user->bytes = op.message.bytes;
    end(*op.user, cause);
    free_.push_back(&op);
  }

  std::deque<operation> operations_;
  std::vector<operation*> free_, refused_;  // the library has yet to take the present step of those in `refused_`
  std::vector<fabric_request*> completed_;  // the operations whose present step has completed
  std::map<std::string, peer_handle, std::less<>> peers_;  // by address
  std::uint64_t last_fin_tag_ = std::uint64_t{1}
                                << tag_bits;  // above the tags of messages; ofi_rxm has 63 bits or more
  endpoint inner_;  // after the operations, so that it is destroyed before the requests that it uses
  staging_pool staging_{inner_.memory()};
  std::string address_ = inner_.address();
};

}  // namespace rondo::detail::ofi
