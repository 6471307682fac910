// Opens libfabric for one rank: it selects a provider, opens the fabric, and sets the limits that suit that provider.
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/transport/fabric/context.hpp>
#include <rondo/transport/ofi/endpoint.hpp>
#include <rondo/transport/ofi/provider.hpp>

namespace rondo::detail::ofi {

class context final : public fabric_context {
 public:
  [[gnu::cold]] explicit context(const transport::context& job) {
    const os::signal_guard guard;
    const std::string release = text("libfabric ", FI_MAJOR(fi_.fi_version()), ".", FI_MINOR(fi_.fi_version()));
    plain_ = list_providers(fi_, FI_TAGGED);
    const fi_info* selected = best_provider(plain_.get(), job);
    if (selected == nullptr)
      fail(errc::transport, release, " has no provider of ordered, tagged messages that works here",
           describe_variables({"FI_PROVIDER", "RONDO_INTERFACE"}), "; it was built with ", built_in_providers(fi_));
    provider = selected->fabric_attr->prov_name;
    if (is_local(*selected) && internals(job).control.ranks().shares_process())
      fail(errc::transport, "its provider ", provider,
           " crashes between ranks that are threads of one process; use rondo's own shm");
    // Ask for GPU memory only if that does not change the provider, which must be the same on all ranks.
    if (internals(job).control.ranks()[job.rank()].has_gpu) {
      for_gpus_ = list_providers(fi_, FI_TAGGED | FI_HMEM);
      const fi_info* const with_hmem = best_provider(for_gpus_.get(), job);
      if (with_hmem != nullptr && with_hmem->fabric_attr->prov_name == provider) selected = with_hmem;
    }

    fi_info& entry = *const_cast<fi_info*>(selected);
    fabric_ = open<fid_fabric>(fi_, "open its fabric",
                               [&](auto to) { return fi_.fi_fabric(entry.fabric_attr, to, nullptr); });
    shared_ = std::make_unique<shared_state>(shared_state{fi_, entry, *fabric_, static_cast<std::size_t>(job.size())});

    description = text(release, " with ", provider, " on ", entry.domain_attr->name);
    on_hardware = is_hardware(entry);
    if (is_local(entry)) {
      limits = {entry.tx_attr->inject_size, 64 << 10, default_fragment_bytes, memory_costs};
      limits.costs.full_message_bytes = 2 << 20;  // each long message costs a system call
    } else if (on_hardware) {
      limits = {8192, 16 << 10, default_fragment_bytes, hardware_costs};
    } else {
      limits = {(64 << 10) + 128, 64 << 10, default_fragment_bytes, kernel_costs};
    }
    for (std::uint64_t* const bytes : {&limits.packet_bytes, &limits.fragment_bytes})
      *bytes = std::min<std::uint64_t>(std::max<std::uint64_t>(*bytes, 4096), entry.ep_attr->max_msg_size);
  }

  std::unique_ptr<fabric_endpoint> open_endpoint() override { return std::make_unique<endpoint>(*shared_); }

 private:
  const library& fi_ = library::get();
  info_list plain_{nullptr, fi_.fi_freeinfo}, for_gpus_{nullptr, fi_.fi_freeinfo};
  owned<fid_fabric> fabric_;

  std::unique_ptr<shared_state> shared_;
};

}  // namespace rondo::detail::ofi
