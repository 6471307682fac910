// Implements `fabric_endpoint` with a reliable-datagram (FI_EP_RDM) endpoint of libfabric.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <algorithm>
#include <array>
#include <rondo/os/thread.hpp>
#include <rondo/transport/ofi/domain.hpp>
#include <rondo/transport/ofi/staging_pool.hpp>
#include <set>
#include <string>
#include <tuple>
#include <utility>

namespace rondo::detail::ofi {

static_assert(sizeof(fi_context2) <= sizeof(fabric_request::context));

class endpoint final : public fabric_endpoint {
 public:
  // Call it under a signal_guard. Each endpoint has its own domain: the `net` provider of libfabric 1.17 mixes up the
  // unexpected messages of endpoints that share one.
  [[gnu::cold]] explicit endpoint(const shared_state& shared) : shared_{shared}, fi_{shared.fi}, domain_{shared} {
    fi_av_attr table{};
    table.type = FI_AV_TABLE;
    table.count = shared.ranks;
    address_vector_ = open<fid_av>(fi_, "make an address table",
                                   [&](auto to) { return fi_av_open(domain_.get(), &table, to, nullptr); });
    open_completion_queue();
    endpoint_ = open<fid_ep>(
        fi_, "make an endpoint", [&](auto to) { return fi_endpoint(domain_.get(), &shared.info, to, nullptr); },
        advice_on_opening(shared.info));
    fi_.check(fi_ep_bind(endpoint_.get(), &address_vector_->fid, 0), "bind an address table");
    fi_.check(fi_ep_bind(endpoint_.get(), &completion_queue_->fid, FI_TRANSMIT | FI_RECV), "bind a completion queue");
    fi_.check(fi_enable(endpoint_.get()), "enable an endpoint", advice_on_opening(shared.info));
    domain_.set_endpoint(&endpoint_->fid);
  }

  // Closing the endpoint discards its requests, and only then may their registrations be released. But an endpoint with
  // registrations bound to it fails to close with FI_EBUSY, and is then closed after them.
  ~endpoint() override {
    await_connections();
    for (fabric_request* const request : pending()) fi_cancel(&endpoint_->fid, request);
    if ((!drain() || is_read_by_peer_) && must_leak_if_busy()) {
      std::ignore = std::tuple{endpoint_.release(), completion_queue_.release(), address_vector_.release()};
      domain_.leak();
      return;
    }
    catch_up_with_rxm();
    if (fi_close(&endpoint_->fid) != -FI_EBUSY) std::ignore = endpoint_.release();
    for (fabric_request* const request : pending()) release_memory(*request);
    domain_.release_registrations();
    endpoint_.reset();
  }

  [[nodiscard]] std::string address() const override {
    std::string name(1024, '\0');
    std::size_t length = name.size();
    fi_.check(fi_getname(&endpoint_->fid, name.data(), &length), "tell its address");
    return name.substr(0, length);
  }

  peer_handle connect(std::string_view to) override {
    std::string padded{to};
    padded.resize(to.size() + 1024);  // the provider is not told the length
    fi_addr_t place = FI_ADDR_NOTAVAIL;
    return fi_av_insert(address_vector_.get(), padded.data(), 1, &place, 0, nullptr) == 1 ? place : FI_ADDR_NOTAVAIL;
  }

  std::byte* alloc_registered(std::size_t bytes) override { return domain_.allocate(bytes); }

  [[gnu::flatten]] bool send_packet(peer_handle to, outgoing_packet& packet) override {
    const std::span<std::byte> bytes = packet.gather();
    return send(to, {packet_tag, bytes.data(), bytes.size()}, packet.request);
  }

  bool send(peer_handle to, const tagged_buffer& buffer, fabric_request& request) override {
    if (to == FI_ADDR_NOTAVAIL || buffer.bytes > shared_.info.tx_attr->inject_size || !buffer.where.on_host())
      return send_with_completion(to, buffer, request);
    catch_up_with_rxm();
    const ssize_t result = fi_tinject(endpoint_.get(), buffer.data, buffer.bytes, to, buffer.tag);
    if (!track(request, note_send(to, result))) return false;
    if (result == 0) end(request, nullptr);  // an injected message generates no completion
    return true;
  }

  // A `send` that never injects, so the request stays pending until the provider has sent the message.
  [[gnu::noinline]] bool send_with_completion(peer_handle to, const tagged_buffer& buffer, fabric_request& request) {
    if (to == FI_ADDR_NOTAVAIL) return track(request, -FI_EADDRNOTAVAIL);
    catch_up_with_rxm();
    return track(request, staging_.with_registrable(buffer, request, [&](const tagged_buffer& source) {
      return with_descriptor(source, FI_SEND, request, [&](void* descriptor) {
        return note_send(to,
                         fi_tsend(endpoint_.get(), source.data, source.bytes, descriptor, to, source.tag, &request));
      });
    }));
  }

  // An RMA read, which returns as `send` does.
  bool read(peer_handle from, const remote_buffer& source, const tagged_buffer& into, fabric_request& request) {
    if (from == FI_ADDR_NOTAVAIL) return track(request, -FI_EADDRNOTAVAIL);
    catch_up_with_rxm();
    return track(request, with_descriptor(into, FI_READ, request, [&](void* descriptor) {
                   return fi_read(endpoint_.get(), into.data, into.bytes, descriptor, from, source.address, source.key,
                                  &request);
                 }));
  }

  [[gnu::flatten]] bool receive(const tagged_buffer& into, fabric_request& request) override {
    return track(request, with_descriptor(into, FI_RECV, request, [&](void* descriptor) {
                   const ssize_t result = fi_trecv(endpoint_.get(), into.data, into.bytes, descriptor, FI_ADDR_UNSPEC,
                                                   into.tag, 0, &request);
                   // That is how the `shm` provider says that its queue of receives is full.
                   return result == -FI_ENOMEM && !shared_.on_hardware ? -FI_EAGAIN : result;
                 }));
  }

  // If fi_cancel fails, the request stays pending.
  void cancel_receive(fabric_request& request) override { fi_cancel(&endpoint_->fid, &request); }

  [[gnu::flatten]] bool poll() override {
    std::array<fi_cq_msg_entry, 16> entries;
    const ssize_t count = fi_cq_read(completion_queue_.get(), entries.data(), entries.size());
    if (count == -FI_EAGAIN) return false;
    if (count == -FI_EAVAIL) {
      read_error();
      return true;
    }
    if (count < 0) fi_.check(count, "read its completion queue");
    for (const fi_cq_msg_entry& entry : std::span{entries}.first(static_cast<std::size_t>(count))) {
      auto& request = *static_cast<fabric_request*>(entry.op_context);
      request.bytes = entry.len;
      finish(request, nullptr);
    }
    return count != 0;
  }

  bool arm(os::poll_set& set) override {
    fid* queue = &completion_queue_->fid;
    if (events_ < 0 || fi_trywait(&shared_.fabric, &queue, 1) != FI_SUCCESS) return false;
    set.push_back({.fd = events_, .events = POLLIN, .revents = 0});
    return true;
  }

  [[nodiscard]] fabric_path path_to(peer_handle /*peer*/) const override {
    const fid_nic* const adapter = shared_.info.nic;
    const bool has_rate = adapter != nullptr && adapter->link_attr != nullptr;
    return {shared_.on_hardware, has_rate ? adapter->link_attr->speed / 8'000'000 : 0};
  }

  // FI_HMEM does not say which GPUs a provider was built for, so this tries to register the sample.
  bool supports_memory(const tagged_buffer& sample) override {
    owned<fid_mr> trial;
    return (shared_.info.caps & FI_HMEM) != 0 && domain_.register_memory(sample, FI_SEND | FI_RECV, trial) == 0;
  }

  domain& memory() { return domain_; }

  // Tells the destructor that a message may be in progress, although no request of this endpoint stands for it.
  void note_read_by_peer() { is_read_by_peer_ = true; }

  [[nodiscard]] const char* cause_of(ssize_t result) const {
    return result == -FI_ENOMEM && shared_.on_hardware ? "libfabric cannot lock more memory; raise `ulimit -l`"
                                                       : fi_.cause(result);
  }

 private:
  // This provider crashes if an endpoint is closed in the middle of a message. It touches buffers only while it is
  // polled, so leaking the endpoint is safe.
  [[nodiscard]] bool must_leak_if_busy() const {
    return std::string_view{shared_.info.fabric_attr->prov_name} == "tcp;ofi_rxm" &&
           shared_.info.domain_attr->data_progress == FI_PROGRESS_MANUAL;
  }

  // The `shm` provider refuses sends to a peer until that has handled a connection request. Passes `result` on.
  ssize_t note_send(peer_handle to, ssize_t result) {
    if (result == -FI_EAGAIN && is_local_) connecting_.insert(to);
    if (result != -FI_EAGAIN && !connecting_.empty()) connecting_.erase(to);
    return result;
  }

  // With libfabric 1.17, a peer crashes on such a request if its sender has closed. So live peers get time to handle
  // it, which shows when an empty message is taken. Nobody receives that.
  [[gnu::cold]] void await_connections() {
    constexpr std::uint64_t unused_tag = (std::uint64_t{1} << tag_bits) - 1;
    const instant limit = clock::now() + 300ms;
    for (const peer_handle to : connecting_)
      while (fi_tinject(endpoint_.get(), "", 0, to, unused_tag) == -FI_EAGAIN && clock::now() < limit) {
        fi_cq_read(completion_queue_.get(), nullptr, 0);
        os::sleep_for(200us);
      }
  }

  // Any send may make ofi_rxm close a dead peer's connection, so a read of no entries has it handle its completions
  // beforehand. Without a shared receive queue, that makes a crash on them rare. With one, it saves buffers: mlx5
  // discards a closed connection's completions, and theirs would not be posted again. An error shows in the next
  // `poll`.
  void catch_up_with_rxm() const {
    if (uses_rxm_) fi_cq_read(completion_queue_.get(), nullptr, 0);
  }

  // With a descriptor to sleep on, if the provider has one.
  void open_completion_queue() {
    fi_cq_attr queue{};
    queue.format = FI_CQ_FORMAT_MSG;
    queue.size = shared_.info.tx_attr->size + shared_.info.rx_attr->size;
    queue.wait_obj = FI_WAIT_FD;
    if (fid_cq* opened = nullptr; fi_cq_open(domain_.get(), &queue, &opened, nullptr) == 0) {
      completion_queue_.reset(opened);
      if (fi_control(&opened->fid, FI_GETWAIT, &events_) != 0) events_ = -1;
      return;
    }
    queue.wait_obj = FI_WAIT_NONE;
    completion_queue_ = open<fid_cq>(fi_, "make a completion queue",
                                     [&](auto to) { return fi_cq_open(domain_.get(), &queue, to, nullptr); });
  }

  // Polls while that makes progress, and returns whether all requests have completed.
  bool drain() try {
    while (!pending().empty() && poll()) {
    }
    return pending().empty();
  } catch (const std::exception&) {
    return false;
  }

  // Returns the result of `post`, which is given the buffer's descriptor. The request owns any new registration.
  ssize_t with_descriptor(const tagged_buffer& buffer, std::uint64_t access, fabric_request& request, auto post) {
    void* descriptor = nullptr;
    owned<fid_mr> registration;
    if (const int result = domain_.describe(buffer, access, descriptor, registration); result != 0) return result;
    const ssize_t result = post(descriptor);
    request.handle = result == 0 ? registration.release() : nullptr;
    return result;
  }

  void release_memory(fabric_request& request) {
    const owned<fid_mr> registration{static_cast<fid_mr*>(std::exchange(request.handle, nullptr))};
    staging_.release(request);
  }

  // Records the result of posting a request. Returns false if the queue was full, so that nothing was posted.
  bool track(fabric_request& request, ssize_t result) {
    if (result == -FI_EAGAIN) return false;
    begin(request);
    if (result != 0) finish(request, cause_of(result));
    return true;
  }

  void finish(fabric_request& request, const char* cause) {
    release_memory(request);
    end(request, cause);
  }

  // Fails the request that the next error entry belongs to. An injected message has none, and its error is ignored: it
  // means that the peer has died, which the failure detector reports.
  [[gnu::cold, gnu::noinline]] void read_error() {
    fi_cq_err_entry entry{};
    const ssize_t count = fi_cq_readerr(completion_queue_.get(), &entry, 0);
    if (count == -FI_EAGAIN) return;
    fi_.check(count, "read its error queue");
    const auto found = std::ranges::find(pending(), entry.op_context);
    if (found != pending().end()) finish(**found, cause_of(-std::abs(entry.err)));
  }

  const shared_state& shared_;
  const library& fi_;
  bool uses_rxm_ = uses_rxm(shared_.info);
  bool is_local_ = is_local(shared_.info);
  bool is_read_by_peer_ = false;
  std::set<peer_handle> connecting_;
  domain domain_;
  staging_pool staging_{domain_};

  owned<fid_av> address_vector_;
  owned<fid_cq> completion_queue_;
  int events_ = -1;  // the completion queue's own descriptor
  owned<fid_ep> endpoint_;
};

}  // namespace rondo::detail::ofi
