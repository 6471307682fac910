// A port as a UCX worker.
//
// Its endpoints ask to be told of a peer's failure. Without that UCX aborts the process when it touches a dead peer's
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

class worker final : public port {
 public:
  [[gnu::cold]] worker(const library& ucp, std::shared_ptr<ucp_context> context)
      : ucp_{ucp}, context_{std::move(context)} {
    ucp_worker_params_t wanted{};
    wanted.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    wanted.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    const os::signal_guard shield;
    ucp_.check(ucp_.ucp_worker_create(context_.get(), &wanted, &worker_), "make a worker");
  }

  // Closing by force needs nothing from a peer. It ends what has begun, and takes back the keys to its memory. UCX
  // aborts if a worker is destroyed before that, so one that still has operations is only never polled again.
  [[gnu::cold]] ~worker() override {
    library::hushed = true;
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
      new (&remains_) std::shared_ptr<ucp_context>{std::move(context_)};
    }
    library::hushed = false;
  }

  [[nodiscard, gnu::cold]] std::string address() const override {
    ucp_address_t* bytes = nullptr;
    std::size_t length = 0;
    ucp_.check(ucp_.ucp_worker_get_address(worker_, &bytes, &length), "tell its address");
    std::string copy{reinterpret_cast<const char*>(bytes), length};
    ucp_.ucp_worker_release_address(worker_, bytes);
    return copy;
  }

  [[gnu::cold]] link connect(std::string_view to) override {
    ucp_ep_params_t wanted{};
    wanted.field_mask =
        UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    wanted.address = reinterpret_cast<const ucp_address_t*>(to.data());
    wanted.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    wanted.err_handler.cb = [](void*, ucp_ep_h, ucs_status_t) {};  // its sends fail by themselves
    endpoint made;
    made.status = ucp_.ucp_ep_create(worker_, &wanted, &made.handle);
    if (made.status != UCS_OK) made.handle = nullptr;
    endpoints_.push_back(made);
    return endpoints_.size() - 1;
  }

  [[gnu::cold]] std::byte* keep(std::size_t bytes) override { return kept_.emplace_back(os::map_private(bytes)).get(); }

  bool send(link to, const cargo& what, operation& op) override {
    const endpoint& e = endpoints_[to];
    ucp_request_param_t how = start(what, op);
    if (e.handle == nullptr) return finish(op, e.status), true;
    // What is short is copied at once, where UCX would otherwise wait for the receiver.
    if (what.bytes <= quick_bytes && what.where.on_host()) how.op_attr_mask |= UCP_OP_ATTR_FLAG_FAST_CMPL;
    how.cb.send = [](void* request, ucs_status_t status, void* own) { complete(request, status, own); };
    return track(op, ucp_.ucp_tag_send_nbx(e.handle, what.data, what.bytes, what.tag, &how));
  }

  bool receive(const cargo& into, operation& op) override {
    ucp_request_param_t how = start(into, op);
    how.op_attr_mask |= UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    how.cb.recv = [](void* request, ucs_status_t status, const ucp_tag_recv_info_t* got, void* own) {
      if (status == UCS_OK) static_cast<operation*>(own)->bytes = got->length;
      complete(request, status, own);
    };
    return track(op, ucp_.ucp_tag_recv_nbx(worker_, into.data, into.bytes, into.tag, ~ucp_tag_t{0}, &how));
  }

  void recall(operation& op) override { ucp_.ucp_request_cancel(worker_, op.handle); }
  bool poll() override { return ucp_.ucp_worker_progress(worker_) != 0; }

  [[gnu::cold]] bool takes(const cargo& sample) override {
    ucp_context_attr_t has{};
    has.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
    ucp_.check(ucp_.ucp_context_query(context_.get(), &has), "list the memory that it knows");
    return (has.memory_types >> type_of(sample.where)) % 2 != 0;
  }

 private:
  static constexpr std::size_t quick_bytes = 128 << 10;

  struct endpoint {
    ucp_ep_h handle = nullptr;
    ucs_status_t status = UCS_OK;
  };

  static ucs_memory_type_t type_of(transport::residence where) {
    return std::array{UCS_MEMORY_TYPE_HOST, UCS_MEMORY_TYPE_CUDA,
                      UCS_MEMORY_TYPE_ROCM}[static_cast<std::size_t>(where.in)];
  }

  // A GPU's memory may be managed, which UCX finds out for itself.
  ucp_request_param_t start(const cargo& what, operation& op) {
    if (what.where.on_host()) cache_.admit(what.data, what.bytes);
    begin(op);
    op.context[0] = this;
    ucp_request_param_t how{};
    how.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    how.user_data = &op;
    if (what.where.on_host()) how.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    how.memory_type = UCS_MEMORY_TYPE_HOST;
    return how;
  }

  bool track(operation& op, ucs_status_ptr_t request) {
    UCS_PTR_IS_PTR(request) ? static_cast<void>(op.handle = request) : finish(op, UCS_PTR_STATUS(request));
    return true;  // UCX queues whatever it cannot send yet
  }

  void finish(operation& op, ucs_status_t status) {
    end(op, status == UCS_OK ? nullptr : ucp_.ucs_status_string(status));
  }

  static void complete(void* request, ucs_status_t status, void* own) {
    auto& op = *static_cast<operation*>(own);
    auto& self = *static_cast<worker*>(op.context[0]);
    self.finish(op, status);
    self.ucp_.ucp_request_free(request);
  }

  const library& ucp_;
  cache_guard cache_{ucp_};
  std::shared_ptr<ucp_context> context_;
  ucp_worker_h worker_ = nullptr;
  std::vector<endpoint> endpoints_;
  std::vector<os::mapping> kept_;
  alignas(void*) std::array<std::byte, sizeof context_> remains_{};  // where a share of the context is never given up
};

}  // namespace rondo::detail::ucx
