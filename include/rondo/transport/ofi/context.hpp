// libfabric, set up for one rank.
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/transport/ofi/endpoint.hpp>
#include <rondo/transport/ofi/provider.hpp>

namespace rondo::detail::ofi {

class context final : public fabric {
 public:
  [[gnu::cold]] explicit context(const transport::context& job) {
    const os::signal_guard shield;
    const std::string release = text("libfabric ", FI_MAJOR(fi_.fi_version()), ".", FI_MINOR(fi_.fi_version()));
    const fi_info* chosen = best_provider((plain_ = list_providers(fi_, FI_TAGGED)).get(), job);
    if (chosen == nullptr)
      fail(errc::transport, release, " has no provider of ordered, tagged messages that works here",
           describe_variables({"FI_PROVIDER", "RONDO_INTERFACE"}), "; it was built with ", spell_providers(fi_));
    dialect = chosen->fabric_attr->prov_name;
    if (is_local(*chosen) && context_access::control(job).ranks().shares_process())
      fail(errc::transport, "its provider ", dialect,
           " crashes between ranks that are threads of one process; use rondo's own shm");
    if (context_access::control(job).ranks()[job.rank()].has_gpu) {
      const fi_info* const abler = best_provider((for_gpus_ = list_providers(fi_, FI_TAGGED | FI_HMEM)).get(), job);
      if (abler != nullptr && abler->fabric_attr->prov_name == dialect) chosen = abler;
    }

    fi_info& entry = *const_cast<fi_info*>(chosen);
    fabric_ = open<fid_fabric>(fi_, "open its fabric",
                               [&](auto to) { return fi_.fi_fabric(entry.fabric_attr, to, nullptr); });
    shared_ = std::make_unique<provision>(provision{fi_, entry, *fabric_, static_cast<std::size_t>(job.size())});

    description = text(release, " with ", dialect, " on ", entry.domain_attr->name);
    on_hardware = is_hardware(entry);
    limits = is_local(entry) ? fabric_limits{entry.tx_attr->inject_size, 64 << 10, usual_fragment, memory_costs}
             : on_hardware   ? fabric_limits{8192, 16 << 10, usual_fragment, hardware_costs}
                             : fabric_limits{(64 << 10) + 128, 64 << 10, usual_fragment, kernel_costs};
    if (is_local(entry)) limits.costs.full_message_bytes = 2 << 20;  // each costs a system call
    for (std::uint64_t* const bytes : {&limits.letter_bytes, &limits.fragment_bytes})
      *bytes = std::min<std::uint64_t>(std::max<std::uint64_t>(*bytes, 4096), entry.ep_attr->max_msg_size);
  }

  [[gnu::cold]] std::unique_ptr<port> open_port() override { return std::make_unique<endpoint>(*shared_); }

 private:
  const library& fi_ = library::get();
  info_list plain_{nullptr, fi_.fi_freeinfo}, for_gpus_{nullptr, fi_.fi_freeinfo};
  owned<fid_fabric> fabric_;

  std::unique_ptr<provision> shared_;
};

}  // namespace rondo::detail::ofi
