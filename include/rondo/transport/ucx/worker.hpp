// Implements `fabric_endpoint` with a UCX worker, which has one UCP endpoint for each peer. Packets are active
// messages where possible, which need no matching and are read where UCX has received them.
//
// Those endpoints use UCP_ERR_HANDLING_MODE_PEER. Without it UCX aborts the process when it touches a dead peer's
// memory, and cannot be made to give up a send.
#pragma once

#include <array>
#include <exception>
#include <memory>
#include <rondo/core/duration.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/transport/ucx/datatypes.hpp>
#include <rondo/transport/ucx/library.hpp>
#include <string>
#include <vector>

namespace rondo::detail::ucx {

class worker final : public fabric_endpoint {
 public:
  // Which of UCX's features may be used.
  struct features {
    bool wakeup = true, active_messages = true;
  };

  worker(const library& ucp, std::shared_ptr<ucp_context> context, features allowed)
      : ucp_{ucp}, context_{std::move(context)}, sends_active_messages_{allowed.active_messages} {
    ucp_worker_params_t params{};
    params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    const os::signal_guard guard;
    ucp_.check(ucp_.ucp_worker_create(context_.get(), &params, &worker_), "make a worker");
    if (allowed.wakeup && ucp_.ucp_worker_get_efd(worker_, &events_) != UCS_OK) events_ = -1;
  }

  // Force-closing the endpoints needs no help from the peers. It ends the requests in flight and revokes the remote
  // keys to their memory. UCX aborts if a worker is destroyed before that, so a worker that still has requests is
  // leaked, with its context. It is never polled again.
  [[gnu::cold]] ~worker() override {
    library::mute_warnings = true;
    sink_ = nullptr;
    is_closing_ = true;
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

  bool set_packet_sink(packet_sink& sink) override {
    if (!sends_active_messages_) return false;
    sink_ = &sink;
    ucp_am_handler_param_t params{};
    params.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG;
    params.id = packet_id;
    params.cb = on_active_message;
    params.arg = this;
    ucp_.check(ucp_.ucp_worker_set_am_recv_handler(worker_, &params), "receive active messages");
    return true;
  }

  // UCX copies a packet, nearly always at once. So it is left to gather a long payload itself.
  [[gnu::flatten]] bool send_packet(peer_handle to, outgoing_packet& packet) override {
    const endpoint& e = endpoints_[to];
    ucp_request_param_t params = start(packet.request, true);
    if (e.handle == nullptr) return track(packet.request, UCS_STATUS_PTR(e.status));
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FLAG_FAST_CMPL;
    params.flags = sends_active_messages_ ? UCP_AM_SEND_FLAG_EAGER : 0;
    params.cb.send = complete;
    const auto send = [&](const void* data, std::size_t count) {
      track(packet.request, sends_active_messages_
                                ? ucp_.ucp_am_send_nbx(e.handle, packet_id, nullptr, 0, data, count, &params)
                                : ucp_.ucp_tag_send_nbx(e.handle, data, count, packet_tag, &params));
    };
    if (packet.payload.size() < min_ungathered_bytes) {
      const std::span<std::byte> bytes = packet.gather();
      send(bytes.data(), bytes.size());
    } else {
      packet_datatype_.apply_to(params);
      send(&packet, 1);
      if (packet.request.state == fabric_request::status::pending) packet.gather();
    }
    return true;
  }

  bool send(peer_handle to, const tagged_buffer& buffer, fabric_request& request) override {
    const endpoint& e = endpoints_[to];
    ucp_request_param_t params = start(buffer, request);
    if (e.handle == nullptr) return track(request, UCS_STATUS_PTR(e.status));
    params.cb.send = complete;
    request.message = buffer;
    request.context[1] = buffer.where.on_host() ? e.handle : nullptr;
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

  bool poll() override {
    const bool moved = ucp_.ucp_worker_progress(worker_) != 0;
    if (thrown_) [[unlikely]]
      std::rethrow_exception(std::exchange(thrown_, nullptr));
    return moved;
  }

  bool arm(os::poll_set& set) override {
    if (events_ < 0 || ucp_.ucp_worker_arm(worker_) != UCS_OK) return false;
    set.push_back({.fd = events_, .events = POLLIN, .revents = 0});
    return true;
  }

  // The printout has a line such as "lane[0]:  2:rc_mlx5/mlx5_0:1.0 md[2] -> md[2]/ib am" for each lane.
  [[gnu::cold]] [[nodiscard]] fabric_path path_to(peer_handle peer) const override {
    ucp_ep_h handle = endpoints_[peer].handle;
    if (handle == nullptr) return {};
    fabric_path path;
    const std::string printed = capture_printout([&](FILE* page) { ucp_.ucp_ep_print_info(handle, page); });
    for (const std::string_view line : split(printed, '\n')) {
      const std::size_t lane = line.find("]: ");
      if (lane != std::string_view::npos) path.on_hardware |= is_hardware(line.substr(line.find(':', lane + 2) + 1));
    }
    const ucp_ep_evaluate_perf_param_t gigabyte{UCP_EP_PERF_PARAM_FIELD_MESSAGE_SIZE, 1'000'000'000};
    ucp_ep_evaluate_perf_attr_t takes{UCP_EP_PERF_ATTR_FIELD_ESTIMATED_TIME, 0};
    if (ucp_.ucp_ep_evaluate_perf(handle, &gigabyte, &takes) == UCS_OK && takes.estimated_time > 0)
      path.megabytes_per_second = static_cast<std::uint64_t>(1000 / takes.estimated_time);
    return path;
  }

  bool supports_memory(const tagged_buffer& sample) override {
    ucp_context_attr_t has{};
    has.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES;
    ucp_.check(ucp_.ucp_context_query(context_.get(), &has), "list the memory that it knows");
    return (has.memory_types >> type_of(sample.where)) % 2 != 0;
  }

 private:
  static constexpr std::size_t min_ungathered_bytes =
      1024;  // UCX can send a shorter packet inline, if it is contiguous
  static constexpr unsigned packet_id = 0;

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
  ucp_request_param_t start(fabric_request& request, bool on_host) {
    begin(request);
    request.context[0] = this;
    request.context[1] = nullptr;  // the endpoint on which `resend_by_copying` may try again
    return parameters_for(request, on_host);
  }

  static ucp_request_param_t parameters_for(fabric_request& request, bool on_host) {
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA;
    params.user_data = &request;
    if (on_host) params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    params.memory_type = UCS_MEMORY_TYPE_HOST;
    return params;
  }

  // The same for a user's buffer.
  ucp_request_param_t start(const tagged_buffer& buffer, fabric_request& request) {
    if (buffer.where.on_host()) cache_.before_use(buffer.data, buffer.bytes);
    return start(request, buffer.where.on_host());
  }

  // No exception may pass through UCX, so `poll` throws it afterwards.
  static ucs_status_t on_active_message(void* which, const void* /*header*/, std::size_t /*header_bytes*/, void* data,
                                        std::size_t bytes, const ucp_am_recv_param_t* about) {
    auto& self = *static_cast<worker*>(which);
    try {
      if ((about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0)
        fail(errc::transport, "UCX has not sent a packet eagerly");
      if (self.sink_ != nullptr) self.sink_->deliver({static_cast<const std::byte*>(data), bytes});
    } catch (...) {
      if (self.sink_ != nullptr) self.thrown_ = std::current_exception();
    }
    return UCS_OK;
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
    if (status == UCS_ERR_IO_ERROR && request.context[1] != nullptr && !is_closing_) {
      resend_by_copying(request);
    } else {
      end(request, cause_of(status));
    }
  }

  [[nodiscard]] const char* cause_of(ucs_status_t status) const {
    return status == UCS_OK ? nullptr : ucp_.ucs_status_string(status);
  }

  // Newer releases of UCX register every buffer as writable, and so fail a send from read-only memory before any of it
  // has left. If the error was the connection's instead, this fails too.
  [[gnu::cold, gnu::noinline]] void resend_by_copying(fabric_request& request) {
    auto* const to = static_cast<ucp_ep_h>(std::exchange(request.context[1], nullptr));
    ucp_request_param_t params = parameters_for(request, true);
    params.cb.send = complete;
    unregistered_datatype_.apply_to(params);
    request.handle = ucp_.ucp_tag_send_nbx(to, &request.message, 1, request.message.tag, &params);
    if (!UCS_PTR_IS_PTR(request.handle)) end(request, cause_of(UCS_PTR_STATUS(request.handle)));
  }

  static void complete(void* handle, ucs_status_t status, void* user_data) {
    auto& request = *static_cast<fabric_request*>(user_data);
    auto& self = *static_cast<worker*>(request.context[0]);
    self.finish(request, status);
    self.ucp_.ucp_request_free(handle);
  }

  const library& ucp_;
  cache_guard cache_{ucp_};
  generic_datatype packet_datatype_{ucp_, packet_operations()}, unregistered_datatype_{ucp_, unregistered_operations()};
  std::shared_ptr<ucp_context> context_;
  bool sends_active_messages_, is_closing_ = false;
  ucp_worker_h worker_ = nullptr;
  int events_ = -1;  // the worker's own descriptor
  packet_sink* sink_ = nullptr;
  std::exception_ptr thrown_;
  std::vector<endpoint> endpoints_;
  std::vector<os::mapping> owned_memory_;
  // Holds a reference to the context that is never released, if the worker is leaked.
  alignas(void*) std::array<std::byte, sizeof context_> leaked_context_{};
};

}  // namespace rondo::detail::ucx
