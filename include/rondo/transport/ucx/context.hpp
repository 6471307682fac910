// Opens UCX for one rank: it adjusts UCX's defaults to the job, and sets the limits that suit the transports it finds.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <rondo/transport/context.hpp>
#include <rondo/transport/fabric/context.hpp>
#include <rondo/transport/ucx/worker.hpp>
#include <string>
#include <vector>

namespace rondo::detail::ucx {

class context final : public fabric_context {
 public:
  [[gnu::cold]] explicit context(const transport::context& job) {
    const os::signal_guard guard;
    ucp_config_t* raw = nullptr;
    ucp_.check(ucp_.ucp_config_read(nullptr, nullptr, &raw), "read its UCX_* variables");
    const std::unique_ptr<ucp_config_t, void (*)(ucp_config_t*)> config{raw, ucp_.ucp_config_release};
    const bool one_host = internals(job).hosts.one_host();
    start(raw, job.size());

    // UCX is started twice. The right settings depend on the transports that it has, and it warns about a setting for a
    // transport that it lacks.
    std::vector<std::string> found = resources();
    const auto has = [&](auto... prefixes) {
      return std::ranges::any_of(found, [&](const std::string& r) { return (r.starts_with(prefixes) || ...); });
    };
    const auto has_hardware = [&] { return has("rc_", "dc_", "ud_", "srd/", "ugni_"); };
    // A job on one host listens only on loopback, unless the user has asked for an adapter.
    if (one_host && (!read_variable("UCX_TLS") || !has_hardware())) set_default(raw, "NET_DEVICES", "lo");
    if (has("tcp/")) {
      // With these segments a full packet takes one system call instead of nine.
      if (!read_variable("UCX_TCP_TX_SEG_SIZE") && !read_variable("UCX_TCP_RX_SEG_SIZE"))
        for (const char* name : {"TX_SEG_SIZE", "RX_SEG_SIZE"}) set_tcp_default(raw, name, "66k");
      // After a blocking connect, UCX aborts the process if the peer dies before the first write.
      set_tcp_default(raw, "CONN_NB", "y");
    }
    if (has("sysv/", "posix/")) {
      set_default(raw, "MM_ERROR_HANDLING", "y");  // otherwise UCX would not use shared memory
      if (one_host) {
        // Longer segments than the default, in a queue that is short enough to stay in cache.
        const auto senders = static_cast<unsigned>(internals(job).hosts.local_size(job.rank()));
        set_default(raw, "MM_SEG_SIZE", "16640");
        set_default(raw, "MM_FIFO_SIZE", text(std::clamp(std::bit_ceil(4 * senders), 32U, 256U)).c_str());
      }
      // With adaptive progress UCX polls a queue only after a signal on a Unix socket, which cannot cross network
      // namespaces.
      if (shares_kernel_with_other_host(job)) set_default(raw, "ADAPTIVE_PROGRESS", "n");
    }
    start(raw, job.size());
    found = resources();

    description = text("UCX ", ucp_.ucp_get_version_string(), " with");
    for (const std::string& r : found) description += " " + r;
    on_hardware = has_hardware();
    if (on_hardware && !ucp_.may_cache_registrations()) description += ", and no registration cache";
    if (one_host && has("sysv/", "posix/")) {
      limits = {(16 << 10) + 128, 64 << 10, default_fragment_bytes, memory_costs};
    } else if (on_hardware) {
      limits = {8192, 16 << 10, default_fragment_bytes, hardware_costs};
    } else {
      limits = {(64 << 10) + 128, 64 << 10, default_fragment_bytes, kernel_costs};
    }
  }

  std::unique_ptr<fabric_endpoint> open_endpoint() override { return std::make_unique<worker>(ucp_, context_); }

 private:
  // Whether some rank runs on this machine but in another network namespace, as in a container.
  static bool shares_kernel_with_other_host(const transport::context& job) {
    const wire::peer_table& peers = internals(job).control.ranks();
    const auto boot = [&](int rank) { return peers[rank].contact.network.substr(0, 36); };
    for (int rank = 0; rank < job.size(); ++rank)
      if (boot(rank) == boot(job.rank()) && !peers.same_network(rank)) return true;
    return false;
  }

  // Changes a setting, unless the user has set its UCX_* variable.
  void set_default(ucp_config_t* config, const char* name, const char* value) const {
    if (!read_variable(text("UCX_", name).c_str()))
      ucp_.check(ucp_.ucp_config_modify(config, name, value), text("set ", name));
  }

  // Likewise for a TCP setting. Older releases of UCX take its name without the TCP_ prefix, and newer ones with it.
  void set_tcp_default(ucp_config_t* config, const char* name, const char* value) const {
    if (!read_variable(text("UCX_TCP_", name).c_str()) && ucp_.ucp_config_modify(config, name, value) != UCS_OK)
      set_default(config, text("TCP_", name).c_str(), value);
  }

  void start(const ucp_config_t* config, int ranks) {
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
    params.features = UCP_FEATURE_TAG;
    params.estimated_num_eps = static_cast<std::size_t>(ranks);
    context_.reset();
    ucp_context_h created = nullptr;
    const ucs_status_t status = ucp_.ucp_init_version(UCP_API_MAJOR, 10, &params, config, &created);
    if (status != UCS_OK)
      fail(errc::transport, "UCX ", ucp_.ucp_get_version_string(), " cannot start: ", ucp_.ucs_status_string(status),
           describe_variables({"UCX_TLS", "UCX_NET_DEVICES"}), "; `ucx_info -d` lists what it has");
    context_.reset(created, ucp_.ucp_cleanup);
  }

  // The transports and devices in use, such as "rc_mlx5/mlx5_0:1". UCP has no query for them, so this parses its
  // printout.
  [[nodiscard]] std::vector<std::string> resources() const {
    std::string printed(64 << 10, '\0');
    const std::unique_ptr<FILE, int (*)(FILE*)> page{::fmemopen(printed.data(), printed.size(), "w"), std::fclose};
    if (!page) os::fail_to("list the resources of UCX", errno);
    ucp_.ucp_context_print_info(context_.get(), page.get());
    std::fflush(page.get());
    std::vector<std::string> found;
    for (const std::string_view line : split(printed, '\n'))
      if (line.find(" resource ") != std::string_view::npos) found.emplace_back(line.substr(line.rfind(' ') + 1));
    return found;
  }

  const library& ucp_ = library::get();
  std::shared_ptr<ucp_context> context_;
};

}  // namespace rondo::detail::ucx
