// Which pairs of GPUs may write to each other's memory, and what to tell the user about those that may not.
#pragma once

#include <array>
#include <optional>
#include <rondo/device/gpu/runtime.hpp>
#include <string>
#include <string_view>

namespace rondo::detail::gpu {

// Why a communicator's GPUs are not all one island. It has no remedy if that is normal, as between hosts.
struct peer_access_problem {
  std::string reason, remedy{};

  explicit operator bool() const { return !reason.empty(); }
};

// What a rank tells the others about its GPU.
struct gpu_description {
  gpu_description() = default;
  gpu_description(std::string_view vendor_name, const device_properties& properties)
      : multiprocessors{properties.multiprocessors},
        socket{properties.socket},
        needs_hdp_flush{properties.needs_hdp_flush} {
    vendor_name.copy(vendor.data(), vendor.size() - 1);
    properties.bus.copy(bus.data(), bus.size() - 1);
  }

  std::array<char, 16> vendor{}, bus{};
  unsigned multiprocessors = 0;
  int socket = -1;
  bool needs_hdp_flush = false;
};

inline constexpr const char* show_all_gpus =
    "Let each rank see all GPUs of its host. Under Slurm, use --gpus-per-node with --gpu-bind=none in place of "
    "--gpus-per-task. Containers also need the host's PID and IPC namespaces.";

// Whether the current device, which is `own`, may write to `peer`. If the user has `forced` a peer kernel, a link that
// is correct but may be slow is accepted too.
inline peer_access_problem check_peer_access(const runtime& rt, const gpu_description& own, const gpu_description& peer,
                                             bool forced) {
  if (peer.vendor != own.vendor) return {"it is another vendor's"};
  if (peer.bus == own.bus) return {};
  const std::optional<int> visible = rt.device_at(peer.bus.data());
  if (!visible && rt.may_try_hidden_peers()) return {};
  if (!visible) return {"that GPU is hidden from this process", show_all_gpus};
  if (!rt.can_access(*visible))
    return {"the driver gives no peer access", "Check the GPUs' links, and the host's IOMMU and PCIe ACS settings."};
  if (rt.has_direct_link(*visible)) return {};
  if (peer.needs_hdp_flush)
    return {"only PCIe joins them, and that GPU's host data path would need a flush after each write",
            "Only GPUs that xGMI joins use peer memory, so give a job those where you can."};
  if (own.socket != peer.socket && own.socket >= 0 && peer.socket >= 0 && !forced)
    return {"only PCIe joins them, across processor sockets, where peer writes can be very slow",
            "Set RONDO_ALGORITHM=two_shot to use peer memory all the same."};
  return {};
}

}  // namespace rondo::detail::gpu
