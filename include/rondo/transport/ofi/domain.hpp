// libfabric, set up for one rank.
#pragma once

#include <algorithm>
#include <memory>
#include <rondo/transport/ofi/endpoint.hpp>
#include <rondo/transport/ofi/provider.hpp>

namespace rondo::detail::ofi {

class domain final : public fabric {
 public:
  [[gnu::cold]] explicit domain(const transport::context& job) {
    const os::signal_shield shield;
    const std::string release = text("libfabric ", FI_MAJOR(fi_.fi_version()), ".", FI_MINOR(fi_.fi_version()));
    const fi_info* chosen = best_provider((plain_ = list_providers(fi_, FI_TAGGED)).get(), job);
    if (chosen == nullptr)
      fail(errc::transport, release, " has no provider of ordered, tagged messages that works here",
           spell_variables({"FI_PROVIDER"}), "; it was built with ", spell_providers(fi_));
    dialect = chosen->fabric_attr->prov_name;
    if (context_access::control(job).ranks()[job.rank()].has_gpu) {
      const fi_info* const abler = best_provider((for_gpus_ = list_providers(fi_, FI_TAGGED | FI_HMEM)).get(), job);
      if (abler != nullptr && abler->fabric_attr->prov_name == dialect) chosen = abler;
    }

    fi_info& entry = *const_cast<fi_info*>(chosen);
    fabric_ = open<fid_fabric>(fi_, "open its fabric",
                               [&](auto to) { return fi_.fi_fabric(entry.fabric_attr, to, nullptr); });
    domain_ = open<fid_domain>(fi_, "open its domain",
                               [&](auto to) { return fi_domain(fabric_.get(), &entry, to, nullptr); });
    shared_ = std::make_unique<provision>(provision{fi_, entry, *domain_, static_cast<std::size_t>(job.size())});

    if (is_local(entry) && context_access::control(job).ranks().shares_process()) shared_->lumber = lumber_room::get();

    description = text(release, " with ", dialect, " on ", entry.domain_attr->name);
    on_hardware = is_hardware(entry);
    limits = is_local(entry) ? fabric_limits{entry.tx_attr->inject_size, 16 << 10, usual_fragment, memory_costs}
             : on_hardware   ? fabric_limits{8192, 16 << 10, usual_fragment, hardware_costs}
                             : fabric_limits{(64 << 10) + 128, 64 << 10, usual_fragment, kernel_costs};
    for (std::uint64_t* const bytes : {&limits.letter_bytes, &limits.fragment_bytes})
      *bytes = std::min<std::uint64_t>(std::max<std::uint64_t>(*bytes, 4096), entry.ep_attr->max_msg_size);
  }

  ~domain() override {
    if (shared_->lumber) shared_->lumber->store(domain_, fabric_, plain_, for_gpus_);
  }

  [[gnu::cold]] std::unique_ptr<port> open_port() override { return std::make_unique<endpoint>(*shared_); }

 private:
  const library& fi_ = library::get();
  info_list plain_{nullptr, fi_.fi_freeinfo}, for_gpus_{nullptr, fi_.fi_freeinfo};
  owned<fid_fabric> fabric_;
  owned<fid_domain> domain_;
  std::unique_ptr<provision> shared_;
};

}  // namespace rondo::detail::ofi
