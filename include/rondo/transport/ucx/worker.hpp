// Implements `fabric_endpoint` with a UCX worker, which has one UCP endpoint for each peer.
//
// Those endpoints use UCP_ERR_HANDLING_MODE_PEER. Without it UCX aborts the process when it touches a dead peer's
// memory, and cannot be made to give up a send.
#pragma once

#include <array>
#include <memory>
#include <rondo/core/duration.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/transport/ucx/library.hpp>
#include <string>
#include <vector>

namespace rondo::detail::ucx {

class worker final : public fabric_endpoint {
 public:
  worker(const library& ucp, std::shared_ptr<ucp_context> context) : ucp_{ucp}, context_{std::move(context)} {
    ucp_worker_params_t params{};
    params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    const os::signal_guard guard;
    ucp_.check(ucp_.ucp_worker_create(context_.get(), &params, &worker_), "make a worker");
  }

  // Force-closing the endpoints needs no help from the peers. It ends the requests in flight and revokes the remote
  // keys to their memory. UCX aborts if a worker is destroyed before that, so a worker that still has requests is
  // leaked, with its context. It is never polled again.
  [[gnu::cold]] ~worker() override {
    library::mute_warnings = true;
    instant limit = clock::now() + 1s;
    for (std::size_t i = pending().size(); i-- > 0;) ucp_.ucp_request_cancel(worker_, pending()[i]->handle);
    ucp_request_param_t force{};
    force.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    force.flags = UCP_EP_CLOSE_FLAG_FORCE;
    for (const endpoint& e : endpoints_) {
      void* const closing = e.handle != nullptr ? ucp_.ucp_ep_close_nbx(e.handle, &force) : nullptr;
      if (!UCS_PTR_IS_PTR(closing)) continue;
      while (ucp_.ucp_request_check_status(closing) == UCS_INPROGRESS && clock::now() < limit)
        ucp_.ucp_worker_progress(worker_);
      ucp_.ucp_request_free(closing);
    }

    limit = clock::now() + 100ms;
    while ((worker::poll() || !pending().empty()) && clock::now() < limit) {
    }
    if (pending().empty()) {
      ucp_.ucp_worker_destroy(worker_);
    } else {
      new (&leaked_context_) std::shared_ptr<ucp_context>{std::move(context_)};
    }
    library::mute_warnings = false;
  }

  [[nodiscard]] std::string address() const override {
    ucp_address_t* bytes = nullptr;
    std::size_t length = 0;
    ucp_.check(ucp_.ucp_worker_get_address(worker_, &bytes, &length), "tell its address");
    std::string copy{reinterpret_cast<const char*>(bytes), length};
    ucp_.ucp_worker_release_address(worker_, bytes);
    return copy;
  }

  [[gnu::cold]] peer_handle connect(std::string_view to) override {
    ucp_ep_params_t params{};
    params.field_mask =
        UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.address = reinterpret_cast<const ucp_address_t*>(to.data());
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler.cb = [](void*, ucp_ep_h, ucs_status_t) {};  // the sends report the failure
    endpoint created;
    created.status = ucp_.ucp_ep_create(worker_, &params, &created.handle);
    if (created.status != UCS_OK) created.handle = nullptr;
    endpoints_.push_back(created);
    return endpoints_.size() - 1;
  }

  std::byte* alloc_registered(std::size_t bytes) override {
    return owned_memory_.emplace_back(os::map_private(bytes)).get();
  }

  bool send(peer_handle to, const tagged_buffer& buffer, fabric_request& request) override {
    const endpoint& e = endpoints_[to];
    ucp_request_param_t params = start(buffer, request);
    if (e.handle == nullptr) {
      finish(request, e.status);
      return true;
    }
    // Have UCX copy a short message at once, where it would otherwise wait for the receiver.
    if (buffer.bytes <= max_fast_completion_bytes && buffer.where.on_host())
      params.op_attr_mask |= UCP_OP_ATTR_FLAG_FAST_CMPL;
    params.cb.send = [](void* handle, ucs_status_t status, void* user_data) { complete(handle, status, user_data); };
    return track(request, ucp_.ucp_tag_send_nbx(e.handle, buffer.data, buffer.bytes, buffer.tag, &params));
  }

  bool receive(const tagged_buffer& into, fabric_request& request) override {
    ucp_request_param_t params = start(into, request);
    params.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    params.cb.recv = [](void* handle, ucs_status_t status, const ucp_tag_recv_info_t* got, void* user_data) {
      if (status == UCS_OK) static_cast<fabric_request*>(user_data)->bytes = got->length;
      complete(handle, status, user_data);
    };
    return track(request, ucp_.ucp_tag_recv_nbx(worker_, into.data, into.bytes, into.tag, ~ucp_tag_t{0}, &params));
  }

  void cancel_receive(fabric_request& request) override { ucp_.ucp_request_cancel(worker_, request.handle); }
  bool poll() override { return ucp_.ucp_worker_progress(worker_) != 0; }

  bool supports_memory(const tagged_buffer& sample) override {
    ucp_context_attr_t has{};
    has.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
    ucp_.check(ucp_.ucp_context_query(context_.get(), &has), "list the memory that it knows");
    return (has.memory_types >> type_of(sample.where)) % 2 != 0;
  }

 private:
  static constexpr std::size_t max_fast_completion_bytes = 128 << 10;

  struct endpoint {
    ucp_ep_h handle = nullptr;
    ucs_status_t status = UCS_OK;
  };

  static ucs_memory_type_t type_of(transport::residence where) {
    return std::array{UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_CUDA,
                      UCS_MEMORY_TYPE_ROCM}[static_cast<std::size_t>(where.in)];
  }

  // Marks a request as pending, and returns the parameters that sends and receives share. The memory type is given only
  // for host memory. GPU memory may be managed, which UCX finds out for itself.
  ucp_request_param_t start(const tagged_buffer& buffer, fabric_request& request) {
    if (buffer.where.on_host()) cache_.before_use(buffer.data, buffer.bytes);
    begin(request);
    request.context[0] = this;
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    params.user_data = &request;
    if (buffer.where.on_host()) params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    params.memory_type = UCS_MEMORY_TYPE_HOST;
    return params;
  }

  bool track(fabric_request& request, ucs_status_ptr_t handle) {
    if (UCS_PTR_IS_PTR(handle)) {
      request.handle = handle;
    } else {
      finish(request, UCS_PTR_STATUS(handle));
    }
    return true;  // UCX queues whatever it cannot send yet
  }

  void finish(fabric_request& request, ucs_status_t status) {
    end(request, status == UCS_OK ? nullptr : ucp_.ucs_status_string(status));
  }

  static void complete(void* handle, ucs_status_t status, void* user_data) {
    auto& request = *static_cast<fabric_request*>(user_data);
    auto& self = *static_cast<worker*>(request.context[0]);
    self.finish(request, status);
    self.ucp_.ucp_request_free(handle);
  }

  const library& ucp_;
  cache_guard cache_{ucp_};
  std::shared_ptr<ucp_context> context_;
  ucp_worker_h worker_ = nullptr;
  std::vector<endpoint> endpoints_;
  std::vector<os::mapping> owned_memory_;
  // Holds a reference to the context that is never released, if the worker is leaked.
  alignas(void*) std::array<std::byte, sizeof context_> leaked_context_{};
};

}  // namespace rondo::detail::ucx
