// A libfabric domain, and the memory that is registered with it.
//
// If the provider requires registration, a user's buffer is registered for a single request, so no registration
// outlives its memory. Such providers keep registration caches of their own, which are told when memory is unmapped.
#pragma once

#include <rdma/fi_domain.h>

#include <array>
#include <map>
#include <optional>
#include <rondo/os/memory.hpp>
#include <rondo/transport/fabric/endpoint.hpp>
#include <rondo/transport/ofi/provider.hpp>
#include <string>
#include <tuple>

namespace rondo::detail::ofi {

// What a rank's endpoints share.
struct shared_state {
  const library& fi;
  fi_info& info;
  fid_fabric& fabric;
  std::size_t ranks;
  bool on_hardware;
  std::string job_key;  // 16 bytes

  [[nodiscard]] bool requires_mr_mode(int mode) const { return (info.domain_attr->mr_mode & mode) != 0; }
};

// What a peer needs for an RMA read.
struct remote_buffer {
  std::uint64_t address, key;
};

class domain {
 public:
  // Call it under a signal_guard.
  [[gnu::cold]] explicit domain(const shared_state& shared) : shared_{shared} {
    // Without a key of its own, opx uses Slurm's job number or a constant, which concurrent jobs may share.
    std::optional<temporary_variable> job_key;
    if (core_provider(shared.info) == "opx" && !read_variable("FI_OPX_UUID"))
      job_key.emplace("FI_OPX_UUID=" + hex(shared.job_key));
    domain_ = open<fid_domain>(
        shared.fi, "open a domain", [&](auto to) { return fi_domain(&shared.fabric, &shared.info, to, nullptr); },
        advice_on_opening(shared.info));
  }

  [[nodiscard]] fid_domain* get() const { return domain_.get(); }

  // Some providers bind each registration to an endpoint.
  void set_endpoint(fid* endpoint) { endpoint_ = endpoint; }

  // Returns libfabric's result code.
  [[gnu::noinline]] int register_memory(const tagged_buffer& buffer, std::uint64_t access, owned<fid_mr>& into) {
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
    if (!shared_.requires_mr_mode(FI_MR_ENDPOINT) || endpoint_ == nullptr) return 0;
    const int result = fi_mr_bind(object, endpoint_, 0);
    return result != 0 ? result : fi_mr_enable(object);
  }

  // Lets peers read the buffer while `registration` lasts. Returns libfabric's result code.
  int expose(const tagged_buffer& buffer, owned<fid_mr>& registration, remote_buffer& remote) {
    if (const int result = register_memory(buffer, FI_REMOTE_READ, registration); result != 0) return result;
    remote = {shared_.requires_mr_mode(FI_MR_VIRT_ADDR) ? reinterpret_cast<std::uintptr_t>(buffer.data) : 0,
              fi_mr_key(registration.get())};
    return 0;
  }

  // Memory that lasts as long as the domain.
  std::byte* allocate(std::size_t bytes) {
    region added{os::map_private(bytes)};
    std::byte* const start = added.memory.get();
    if (shared_.requires_mr_mode(FI_MR_LOCAL)) {
      const int result = register_memory({0, start, bytes}, FI_SEND | FI_RECV, added.registration);
      shared_.fi.check(result, "register memory", result == -FI_ENOMEM ? "; is `ulimit -l` unlimited?" : "");
    }
    regions_.emplace(start + bytes, std::move(added));
    return start;
  }

  // Finds the descriptor to pass with a buffer, which stays null if none is needed. A buffer that is not from
  // `allocate` is registered here, and `registration` then owns that. Returns libfabric's result code.
  int describe(const tagged_buffer& buffer, std::uint64_t access, void*& descriptor, owned<fid_mr>& registration) {
    if (buffer.where.on_host() && !shared_.requires_mr_mode(FI_MR_LOCAL)) return 0;
    const auto own = regions_.upper_bound(buffer.data);
    if (own != regions_.end() && std::greater_equal{}(buffer.data, own->second.memory.get())) {
      descriptor = fi_mr_desc(own->second.registration.get());
      return 0;
    }
    const int result = register_memory(buffer, access, registration);
    if (result == 0) descriptor = fi_mr_desc(registration.get());
    return result;
  }

  // An endpoint that has registrations bound to it can be closed only after this.
  void release_registrations() {
    for (auto& [end, each] : regions_) each.registration.reset();
  }

  void leak() { std::ignore = domain_.release(); }

 private:
  struct region {
    os::mapping memory;
    owned<fid_mr> registration{};
  };

  const shared_state& shared_;
  owned<fid_domain> domain_;
  fid* endpoint_ = nullptr;
  std::uint32_t keys_ = 0;
  std::map<std::byte*, region> regions_;  // by their ends
};

}  // namespace rondo::detail::ofi
