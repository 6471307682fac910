// Opens libfabric for one rank: it selects a provider, opens the fabric, and sets the limits that suit that provider.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <optional>
#include <rondo/transport/fabric/context.hpp>
#include <rondo/transport/ofi/endpoint.hpp>
#include <rondo/transport/ofi/provider.hpp>
#include <rondo/transport/ofi/rendezvous_endpoint.hpp>
#include <string>

namespace rondo::detail::ofi {

class context final : public fabric_context {
 public:
  [[gnu::cold]] explicit context(const transport::context& job) {
    const os::signal_guard guard;
    const std::string release = text("libfabric ", FI_MAJOR(fi_.fi_version()), ".", FI_MINOR(fi_.fi_version()));
    const provider_chooser chooser{job};
    fi_info* selected = select(chooser, FI_TAGGED, true);
    if (selected == nullptr)
      fail(errc::transport, release, " has no provider of ordered, tagged messages that works here",
           describe_variables({"FI_PROVIDER", "RONDO_INTERFACE"}), "; here it offers ", offered_providers(fi_),
           ", and the RDMA adapters are: ", os::to_string(os::list_rdma_adapters()));
    provider = selected->fabric_attr->prov_name;
    if (is_local(*selected) && internals(job).control.ranks().shares_process())
      fail(errc::transport, "its provider ", provider,
           " crashes between ranks that are threads of one process; use rondo's own shm");

    // The further requests count only if they do not change the provider, which must be the same on all ranks.
    const auto prefer = [&](fi_info* other) {
      if (other != nullptr && other->fabric_attr->prov_name == provider) selected = other;
    };
    const std::uint64_t operations = FI_TAGGED | (uses_rxm(*selected) ? rendezvous_capabilities : 0);
    if (uses_rxm(*selected)) prefer(select(chooser, operations, true));
    if (!internals(job).control.ranks()[job.rank()].gpu_bus.empty())
      prefer(select(chooser, operations | FI_HMEM, true));
    if (may_register_by_itself(*selected)) prefer(select(chooser, operations | (selected->caps & FI_HMEM), false));

    fi_info& entry = *selected;
    const std::string job_key = internals(job).control.ranks().job_name();
    set_job_key(entry, job_key);
    fabric_ = open<fid_fabric>(fi_, "open its fabric",
                               [&](auto to) { return fi_.fi_fabric(entry.fabric_attr, to, nullptr); });
    on_hardware = chooser.is_hardware(entry);
    shared_ = std::make_unique<shared_state>(
        shared_state{fi_, entry, *fabric_, static_cast<std::size_t>(job.size()), on_hardware, job_key});
    description = text(release, " with ", provider, " on ", entry.domain_attr->name);
    if (on_hardware && read_variable("FI_MR_CACHE_MONITOR") == "disabled") description += ", and no registration cache";
    set_limits(entry);
    asks_for_shared_queue_ = uses_rxm(entry) && !read_variable("FI_OFI_RXM_USE_SRX");
    // Peers may overrun a shared queue, and iWARP cannot retry a message that finds no buffer.
    if (asks_for_shared_queue_ && chooser.is_iwarp(entry)) do_without_shared_queue();
  }

  // The endpoint for packets is the first, so it finds out whether the adapter has shared receive queues.
  std::unique_ptr<fabric_endpoint> open_endpoint() override {
    try {
      return make<endpoint>();
    } catch (const error&) {
      if (!asks_for_shared_queue_) throw;
    }
    do_without_shared_queue();
    return make<endpoint>();
  }

  std::unique_ptr<fabric_endpoint> open_bulk_endpoint() override {
    return uses_rxm(shared_->info) ? make<rendezvous_endpoint>() : make<endpoint>();
  }

  bool can_register(std::size_t bytes) override {
    const os::signal_guard guard;
    const os::mapping memory = os::map_private(bytes);
    domain trial{*shared_};
    owned<fid_mr> registration;
    return trial.register_memory({0, memory.get(), bytes}, FI_SEND | FI_RECV, registration) == 0;
  }

 private:
  static constexpr std::uint64_t rendezvous_capabilities = FI_RMA | FI_READ | FI_REMOTE_READ;

  // When a peer disconnects, ofi_rxm frees the connection and only then handles the completions that are queued for it.
  // It posts each receive buffer again, which crashes if the receive queue was the connection's own. So it is asked for
  // a shared queue. It reads that setting as it opens the domain, and again for the endpoint.
  template <class Endpoint>
  std::unique_ptr<fabric_endpoint> make() {
    const os::signal_guard guard;
    std::optional<temporary_variable> shared_queue;
    if (asks_for_shared_queue_) shared_queue.emplace("FI_OFI_RXM_USE_SRX=1");
    return std::make_unique<Endpoint>(*shared_);
  }

  void do_without_shared_queue() {
    asks_for_shared_queue_ = false;
    description += ", and no shared receive queue";
  }

  fi_info* select(const provider_chooser& chooser, std::uint64_t capabilities, bool registers_buffers) {
    return chooser.best_of(lists_.emplace_back(list_providers(fi_, capabilities, registers_buffers)).get());
  }

  // PSM keeps jobs apart by a UUID, which is a constant unless the program gives one. FI_PSM3_UUID still outranks this.
  void set_job_key(fi_info& entry, const std::string& key) const {
    if (core_provider(entry) != "psm2" && core_provider(entry) != "psm3") return;
    std::free(entry.ep_attr->auth_key);  // NOLINT(*-no-malloc)
    entry.ep_attr->auth_key =
        static_cast<std::uint8_t*>(std::malloc(key.size()));  // NOLINT(*-no-malloc): as fi_freeinfo needs
    if (entry.ep_attr->auth_key == nullptr) fi_.check(-FI_ENOMEM, "take the job's key");
    std::ranges::copy(key, entry.ep_attr->auth_key);
    entry.ep_attr->auth_key_size = key.size();
  }

  void set_limits(const fi_info& entry) {
    if (is_local(entry)) {
      limits = {entry.tx_attr->inject_size, 32 << 10, default_fragment_bytes, memory_costs};
      // Each long message costs a system call.
      limits.costs.message_ns = 2500;
      limits.costs.full_message_bytes = 2 << 20;
    } else if (on_hardware) {
      limits = whole_up_to(16 << 10, hardware_costs());
    } else {
      limits = whole_up_to(64 << 10, kernel_costs);
      limits.fragment_bytes = 1 << 20;
    }
    for (std::uint64_t* const bytes : {&limits.packet_bytes, &limits.fragment_bytes})
      *bytes = std::min<std::uint64_t>(std::max<std::uint64_t>(*bytes, 4096), entry.ep_attr->max_msg_size);
    if (!uses_rxm(entry)) return;
    // A packet past its eager limit would go in segments or by its rendezvous, and both crash if the peer dies
    // meanwhile.
    const std::string eager_limit = read_variable("FI_OFI_RXM_BUFFER_SIZE").value_or("16384");
    limits.packet_bytes = std::clamp<std::uint64_t>(std::strtoull(eager_limit.c_str(), nullptr, 0), 256, 16 << 10);
    lockable_bytes *= 2;  // each endpoint takes about 100 MB
  }

  const library& fi_ = library::get();
  std::vector<info_list> lists_;
  owned<fid_fabric> fabric_;
  std::unique_ptr<shared_state> shared_;
  bool asks_for_shared_queue_ = false;
};

}  // namespace rondo::detail::ofi
