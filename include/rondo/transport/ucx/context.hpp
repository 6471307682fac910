// Opens UCX for one rank: it adjusts UCX's defaults to the job, and sets the limits that suit the transports it finds.
#pragma once

#include <algorithm>
#include <bit>
#include <memory>
#include <optional>
#include <rondo/os/locked_memory.hpp>
#include <rondo/transport/fabric/context.hpp>
#include <rondo/transport/fabric/startup/adapter_choice.hpp>
#include <rondo/transport/ucx/worker.hpp>
#include <string>
#include <vector>

namespace rondo::detail::ucx {

class context final : public fabric_context {
 public:
  // UCX is started twice. The right settings depend on the transports that it has, and it warns about a setting for a
  // transport that it lacks.
  [[gnu::cold]] explicit context(const transport::context& job) {
    const os::signal_guard guard;
    ucp_config_t* raw = nullptr;
    ucp_.check(ucp_.ucp_config_read(nullptr, nullptr, &raw), "read its UCX_* variables");
    config_.reset(raw);
    const bool one_host = internals(job).hosts.one_host();
    start(job.size());

    // A job on one host listens only on loopback, unless the user has asked for an adapter.
    const bool uses_adapter = has_hardware() && (!one_host || read_variable("UCX_TLS"));
    if (one_host && !uses_adapter) {
      set_default("NET_DEVICES", "lo");
    } else {
      choose_devices(job);
    }
    set_default("KEEPALIVE_INTERVAL", "inf");  // rondo has its own failure detector
    if (std::string_view{ucp_.ucp_get_version_string()}.starts_with("1.13.")) avoid_wireup_messages(job, uses_adapter);
    provider = features_.active_messages ? "active messages" : "tagged messages, for UCX 1.13 without RC";
    if (has("tcp/")) set_tcp_defaults();
    if (has_shared_memory()) set_shared_memory_defaults(job);
    if (uses_adapter) limit_registration_cache();
    start(job.size());

    description = text("UCX ", ucp_.ucp_get_version_string(), " with");
    for (const std::string& each : resources_) description += " " + each;
    on_hardware = has_hardware();
    if (on_hardware && !ucp_.may_cache_registrations()) description += ", and no registration cache";
    if (one_host && has_shared_memory()) {
      limits = whole_up_to(16 << 10, memory_costs);
      limits.eager_bytes = 64 << 10;
    } else if (on_hardware) {
      limits = whole_up_to(16 << 10, hardware_costs());
    } else {
      limits = whole_up_to(64 << 10, kernel_costs);
    }
  }

  std::unique_ptr<fabric_endpoint> open_endpoint() override {
    return std::make_unique<worker>(ucp_, context_, features_);
  }

  bool can_register(std::size_t bytes) override {
    const os::mapping memory = os::map_private(bytes);
    ucp_mem_map_params_t params{};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH;
    params.address = memory.get();
    params.length = bytes;
    ucp_mem_h registration = nullptr;
    library::mute_warnings = true;
    const bool registered = ucp_.ucp_mem_map(context_.get(), &params, &registration) == UCS_OK;
    library::mute_warnings = false;
    if (registered) ucp_.check(ucp_.ucp_mem_unmap(context_.get(), registration), "release memory");
    return registered;
  }

 private:
  [[nodiscard]] bool has(std::string_view transport) const {
    return std::ranges::any_of(resources_, [&](const std::string& each) { return each.starts_with(transport); });
  }
  [[nodiscard]] bool has_shared_memory() const { return has("sysv/") || has("posix/"); }
  [[nodiscard]] bool has_hardware() const { return std::ranges::any_of(resources_, is_hardware); }

  // Keeps UCX to this rank's adapters, and its TCP to the interfaces that RONDO_INTERFACE allows.
  void choose_devices(const transport::context& job) {
    const auto device_of = [](const std::string& resource) { return resource.substr(resource.find('/') + 1); };
    const auto adapter_of = [&](const std::string& resource) {
      return std::string{split(device_of(resource), ':')[0]};
    };
    std::vector<os::rdma_adapter> drivable = os::list_rdma_adapters();
    std::erase_if(drivable,
                  [&](const os::rdma_adapter& a) { return std::ranges::count(resources_, a.name, adapter_of) == 0; });
    const std::vector<std::string> chosen = choose_adapters(job, drivable);
    const std::vector<os::interface> interfaces =
        os::choose_interfaces(os::list_interfaces(), internals(job).config.interface);

    std::string devices;
    bool leaves_out = false;
    for (const std::string& each : resources_) {
      if (!each.starts_with("tcp/") && !is_hardware(each)) continue;
      const bool is_known_adapter = std::ranges::count(drivable, adapter_of(each), &os::rdma_adapter::name) != 0;
      const bool wanted = is_hardware(each)
                              ? !is_known_adapter || std::ranges::count(chosen, adapter_of(each)) != 0
                              : std::ranges::count(interfaces, device_of(each), &os::interface::name) != 0;
      leaves_out |= !wanted;
      if (wanted && std::ranges::count(split(devices, ','), device_of(each)) == 0)
        devices += text(devices.empty() ? "" : ",", device_of(each));
    }
    if (!leaves_out || read_variable("UCX_NET_DEVICES")) return;
    if (devices.empty()) internals(job).config.interface.refuse("it allows none of the devices that UCX has");
    set_default("NET_DEVICES", devices);
  }

  // Except on RC, UCX 1.13 fails an assertion if a peer leaves while the answer to its wireup message is queued.
  // Keepalive, active messages and UCX's rendezvous all send such a message, so there rondo does without them.
  void avoid_wireup_messages(const transport::context& job, bool uses_adapter) {
    if (uses_adapter) start(job.size());  // to see which transports the chosen devices have
    if (uses_adapter && has("rc_")) return;
    features_.active_messages = false;
    set_default("RNDV_THRESH", "inf");
  }

  void set_tcp_defaults() {
    // With these segments a full packet takes one system call instead of nine, and a long message is a third quicker.
    if (!read_variable("UCX_TCP_TX_SEG_SIZE") && !read_variable("UCX_TCP_RX_SEG_SIZE"))
      for (const char* name : {"TX_SEG_SIZE", "RX_SEG_SIZE"}) set_tcp_default(name, "258k");
    // After a blocking connect, UCX aborts the process if the peer dies before the first write.
    set_tcp_default("CONN_NB", "y");
  }

  void set_shared_memory_defaults(const transport::context& job) {
    set_default("MM_ERROR_HANDLING", "y");  // otherwise UCX would not use shared memory
    if (internals(job).hosts.one_host()) {
      // Longer segments than the default, in a queue that is short enough to stay in cache.
      const auto senders = static_cast<unsigned>(internals(job).hosts.local_size(job.rank()));
      set_default("MM_SEG_SIZE", "16640");
      set_default("MM_FIFO_SIZE", text(std::clamp(std::bit_ceil(4 * senders), 32U, 256U)));
    }
    // UCX wakes the owner of a queue through a Unix socket, which cannot cross network namespaces. With adaptive
    // progress it would not even poll the queue before such a signal.
    features_.wakeup = !shares_kernel_with_other_host(job);
    if (!features_.wakeup) set_default("ADAPTIVE_PROGRESS", "n");
  }

  // UCX does not shrink its cache when a registration fails.
  void limit_registration_cache() {
    if (const std::optional<std::uint64_t> limit = os::raise_locked_memory_limit();
        limit && ucp_.may_cache_registrations())
      set_default("RCACHE_MAX_SIZE", text(*limit / 4));
  }

  // Whether some rank runs on this machine but in another network namespace, as in a container.
  static bool shares_kernel_with_other_host(const transport::context& job) {
    const wire::peer_table& peers = internals(job).control.ranks();
    const auto boot = [&](int rank) { return peers[rank].contact.network.substr(0, 36); };
    for (int rank = 0; rank < job.size(); ++rank)
      if (boot(rank) == boot(job.rank()) && !peers.same_network(rank)) return true;
    return false;
  }

  // Changes a setting, unless the user has set its UCX_* variable.
  void set_default(const std::string& name, const std::string& value) const {
    if (!read_variable(("UCX_" + name).c_str()))
      ucp_.check(ucp_.ucp_config_modify(config_.get(), name.c_str(), value.c_str()), "set " + name);
  }

  // Likewise for a TCP setting. Older releases of UCX take its name without the TCP_ prefix, and newer ones with it.
  void set_tcp_default(const char* name, const char* value) const {
    if (!read_variable(text("UCX_TCP_", name).c_str()) && ucp_.ucp_config_modify(config_.get(), name, value) != UCS_OK)
      set_default(text("TCP_", name), value);
  }

  void start(int ranks) {
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
    params.features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_WAKEUP;
    params.estimated_num_eps = static_cast<std::size_t>(ranks);
    context_.reset();
    ucp_context_h created = nullptr;
    const ucs_status_t status = ucp_.ucp_init_version(UCP_API_MAJOR, 10, &params, config_.get(), &created);
    if (status != UCS_OK)
      fail(errc::transport, "UCX ", ucp_.ucp_get_version_string(), " cannot start: ", ucp_.ucs_status_string(status),
           describe_variables({"UCX_TLS", "UCX_NET_DEVICES"}), "; `ucx_info -d` lists what it has");
    context_.reset(created, ucp_.ucp_cleanup);

    resources_.clear();
    const std::string printed = capture_printout([&](FILE* page) { ucp_.ucp_context_print_info(created, page); });
    for (const std::string_view line : split(printed, '\n'))
      if (line.find(" resource ") != std::string_view::npos) resources_.emplace_back(line.substr(line.rfind(' ') + 1));
  }

  const library& ucp_ = library::get();
  std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config_{nullptr, ucp_.ucp_config_release};
  std::shared_ptr<ucp_context> context_;
  std::vector<std::string> resources_;  // the transports and devices in use, such as "rc_mlx5/mlx5_0:1"
  worker::features features_;
};

}  // namespace rondo::detail::ucx
