// Implements `fabric_endpoint` with a reliable-datagram (FI_EP_RDM) endpoint of libfabric.
//
// If the provider requires registration, a user's buffer is registered for a single request, so no registration
// outlives its memory. Such providers keep registration caches of their own, which are told when memory is unmapped.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include <algorithm>
#include <array>
#include <rondo/os/memory.hpp>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/transport/ofi/library.hpp>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace rondo::detail::ofi {

static_assert(sizeof(fi_context2) <= sizeof(fabric_request::context));

// What a rank's endpoints share.
struct shared_state {
  const library& fi;
  fi_info& info;
  fid_fabric& fabric;
  std::size_t ranks;

  [[nodiscard]] bool requires_mr_mode(int mode) const { return (info.domain_attr->mr_mode & mode) != 0; }

  // This provider crashes if an endpoint is closed in the middle of a message. It touches buffers only while it is
  // polled, so leaking the endpoint is safe.
  [[nodiscard]] bool must_leak_if_busy() const {
    return std::string_view{info.fabric_attr->prov_name} == "tcp;ofi_rxm" &&
           info.domain_attr->data_progress == FI_PROGRESS_MANUAL;
  }
};

class endpoint final : public fabric_endpoint {
 public:
  [[gnu::cold]] explicit endpoint(shared_state& shared) : shared_{shared}, fi_{shared.fi} {
    const os::signal_guard guard;
    fi_av_attr table{};
    table.type = FI_AV_TABLE;
    table.count = shared.ranks;
    fi_cq_attr queue{};
    queue.format = FI_CQ_FORMAT_TAGGED;
    queue.wait_obj = FI_WAIT_NONE;
    queue.size = shared.info.tx_attr->size + shared.info.rx_attr->size;
    // Each endpoint has its own domain: the `net` provider of libfabric 1.17 mixes up the unexpected messages of
    // endpoints that share one.
    domain_ = open<fid_domain>(fi_, "open a domain",
                               [&](auto to) { return fi_domain(&shared.fabric, &shared.info, to, nullptr); });
    fid_domain* const in = domain_.get();
    address_vector_ =
        open<fid_av>(fi_, "make an address table", [&](auto to) { return fi_av_open(in, &table, to, nullptr); });
    completion_queue_ =
        open<fid_cq>(fi_, "make a completion queue", [&](auto to) { return fi_cq_open(in, &queue, to, nullptr); });
    endpoint_ =
        open<fid_ep>(fi_, "make an endpoint", [&](auto to) { return fi_endpoint(in, &shared.info, to, nullptr); });
    fi_.check(fi_ep_bind(endpoint_.get(), &address_vector_->fid, 0), "bind an address table");
    fi_.check(fi_ep_bind(endpoint_.get(), &completion_queue_->fid, FI_TRANSMIT | FI_RECV), "bind a completion queue");
    fi_.check(fi_enable(endpoint_.get()), "enable an endpoint");
  }

  // Closing the endpoint discards its requests, and only then may their registrations be released. But an endpoint with
  // registrations bound to it fails to close with FI_EBUSY, and is then closed after them.
  ~endpoint() override {
    for (fabric_request* const request : pending()) fi_cancel(&endpoint_->fid, request);
    if (shared_.must_leak_if_busy() && !drain()) {
      std::ignore =
          std::tuple{endpoint_.release(), completion_queue_.release(), address_vector_.release(), domain_.release()};
      return;
    }
    if (fi_close(&endpoint_->fid) != -FI_EBUSY) std::ignore = endpoint_.release();
    for (fabric_request* const request : pending()) unregister(*request);
    for (owned_memory& region : owned_memory_) region.registration.reset();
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

  std::byte* alloc_registered(std::size_t bytes) override {
    owned_memory& region = owned_memory_.emplace_back(owned_memory{os::map_private(bytes), bytes});
    if (shared_.requires_mr_mode(FI_MR_LOCAL))
      fi_.check(register_memory({0, region.memory.get(), bytes}, FI_SEND | FI_RECV, region.registration), registering);
    return region.memory.get();
  }

  bool send(peer_handle to, const tagged_buffer& buffer, fabric_request& request) override {
    if (to == FI_ADDR_NOTAVAIL) return track(request, -FI_EADDRNOTAVAIL);
    if (buffer.bytes > shared_.info.tx_attr->inject_size || !buffer.where.on_host())
      return track(request, fi_tsend(endpoint_.get(), buffer.data, buffer.bytes,
                                     descriptor_for(buffer, FI_SEND, request), to, buffer.tag, &request));
    const ssize_t result = fi_tinject(endpoint_.get(), buffer.data, buffer.bytes, to, buffer.tag);
    if (!track(request, result)) return false;
    if (result == 0) end(request, nullptr);  // an injected message generates no completion
    return true;
  }

  bool receive(const tagged_buffer& into, fabric_request& request) override {
    return track(request, fi_trecv(endpoint_.get(), into.data, into.bytes, descriptor_for(into, FI_RECV, request),
                                   FI_ADDR_UNSPEC, into.tag, 0, &request));
  }

  // If fi_cancel fails, the request stays pending.
  void cancel_receive(fabric_request& request) override { fi_cancel(&endpoint_->fid, &request); }

  bool poll() override {
    std::array<fi_cq_tagged_entry, 16> entries;
    const ssize_t count = fi_cq_read(completion_queue_.get(), entries.data(), entries.size());
    if (count == -FI_EAGAIN) return false;
    if (count == -FI_EAVAIL) {
      read_error();
      return true;
    }
    fi_.check(count, "read its completion queue");
    for (const fi_cq_tagged_entry& entry : std::span{entries}.first(static_cast<std::size_t>(count))) {
      auto& request = *static_cast<fabric_request*>(entry.op_context);
      request.bytes = entry.len;
      finish(request, nullptr);
    }
    return count != 0;
  }

  // FI_HMEM does not say which GPUs a provider was built for, so this tries to register the sample.
  bool supports_memory(const tagged_buffer& sample) override {
    owned<fid_mr> trial;
    return (shared_.info.caps & FI_HMEM) != 0 && register_memory(sample, FI_SEND | FI_RECV, trial) == 0;
  }

 private:
  static constexpr const char* registering = "register memory (is `ulimit -l` unlimited?)";

  struct owned_memory {
    os::mapping memory;
    std::size_t bytes;
    owned<fid_mr> registration{};
  };

  // Polls while that makes progress, and returns whether all requests have completed.
  bool drain() try {
    while (!pending().empty() && poll()) {
    }
    return pending().empty();
  } catch (const std::exception&) {
    return false;
  }

  // Returns libfabric's result code.
  int register_memory(const tagged_buffer& buffer, std::uint64_t access, owned<fid_mr>& into) {
    const iovec range{buffer.data, buffer.bytes};
    fi_mr_attr attributes{};
    attributes.mr_iov = &range;
    attributes.iov_count = 1;
    attributes.access = access;
    ++keys_;
    attributes.requested_key = keys_;
    attributes.iface =
        std::array{FI_HMEM_SYSTEM, FI_HMEM_CUDA, FI_HMEM_ROCR}[static_cast<std::size_t>(buffer.where.in)];
    attributes.device.reserved = buffer.where.device;  // the union's members are all an int at its start
    fid_mr* object = nullptr;
    if (const int result = fi_mr_regattr(domain_.get(), &attributes, 0, &object); result != 0) return result;
    into.reset(object);
    if (!shared_.requires_mr_mode(FI_MR_ENDPOINT)) return 0;
    const int result = fi_mr_bind(object, &endpoint_->fid, 0);
    return result != 0 ? result : fi_mr_enable(object);
  }

  // Returns the memory descriptor to pass with a buffer, or null if none is needed. A buffer outside the endpoint's own
  // memory is registered here, and the request owns that registration.
  void* descriptor_for(const tagged_buffer& buffer, std::uint64_t access, fabric_request& request) {
    if (buffer.where.on_host() && !shared_.requires_mr_mode(FI_MR_LOCAL)) return nullptr;
    for (const owned_memory& region : owned_memory_)
      if (reinterpret_cast<std::uintptr_t>(buffer.data) - reinterpret_cast<std::uintptr_t>(region.memory.get()) <
          region.bytes)
        return fi_mr_desc(region.registration.get());
    owned<fid_mr> registration;
    fi_.check(register_memory(buffer, access, registration), registering);
    void* const descriptor = fi_mr_desc(registration.get());
    request.handle = registration.release();
    return descriptor;
  }

  static void unregister(fabric_request& request) {
    const owned<fid_mr> ending{static_cast<fid_mr*>(std::exchange(request.handle, nullptr))};
  }

  // Records the result of posting a request. Returns false if the queue was full, so that nothing was posted.
  bool track(fabric_request& request, ssize_t result) {
    if (result == -FI_EAGAIN) {
      unregister(request);
      return false;
    }
    begin(request);
    if (result != 0) finish(request, fi_.cause(result));
    return true;
  }

  void finish(fabric_request& request, const char* cause) {
    unregister(request);
    end(request, cause);
  }

  // Fails the request that the next error entry belongs to. An injected message has none, and its error is ignored: it
  // means that the peer has died, which the failure detector reports.
  void read_error() {
    fi_cq_err_entry entry{};
    const ssize_t count = fi_cq_readerr(completion_queue_.get(), &entry, 0);
    if (count == -FI_EAGAIN) return;
    fi_.check(count, "read its error queue");
    const auto found = std::ranges::find(pending(), entry.op_context);
    if (found != pending().end()) finish(**found, fi_.cause(-std::abs(entry.err)));
  }

  shared_state& shared_;
  const library& fi_;
  std::uint32_t keys_ = 0;
  owned<fid_domain> domain_;
  std::vector<owned_memory> owned_memory_;
  owned<fid_av> address_vector_;
  owned<fid_cq> completion_queue_;
  owned<fid_ep> endpoint_;
};

}  // namespace rondo::detail::ofi
