// Which pairs of GPUs may write to each other's memory, and what to tell the user about those that may not.
#pragma once

#include <array>
#include <optional>
#include <rondo/device/gpu/types.hpp>
#include <rondo/util/text.hpp>
#include <string>
#include <string_view>

namespace rondo::detail::gpu {

// Why a communicator does not use peer memory. With no remedy, it was never meant to.
struct peer_access_problem {
  std::string reason, remedy{};

  explicit operator bool() const { return !reason.empty(); }
};

// What a rank tells the others of its GPU.
struct gpu_description {
  gpu_description() = default;
  gpu_description(std::string_view vendor_name, const device_properties& card)
      : multiprocessors{card.multiprocessors}, socket{card.socket}, needs_hdp_flush{card.needs_hdp_flush} {
    vendor_name.copy(vendor.data(), vendor.size() - 1);
    card.bus.copy(bus.data(), bus.size() - 1);
  }

  std::array<char, 16> vendor{}, bus{};
  unsigned multiprocessors = 0;
  int socket = -1;
  bool needs_hdp_flush = false;
};

inline constexpr const char* show_all_gpus =
    "Let each rank see all GPUs of its host. Under Slurm, use --gpus-per-node with --gpu-bind=none in place of "
    "--gpus-per-task. Containers also need the host's PID and IPC namespaces.";

// For writes from the current device, which is `own`. `demanded` accepts a link that is right but may be slow.
template <class V>
[[gnu::cold]] peer_access_problem examine_pair(const gpu_description& own, const gpu_description& peer, bool demanded) {
  if (peer.vendor != own.vendor) return {"it is another vendor's", "Split the communicator by vendor."};
  if (peer.bus == own.bus) return {};
  const std::optional<int> visible = V::device_at(peer.bus.data());
  if (!visible && V::may_try_hidden_peers()) return {};
  if (!visible) return {"that GPU is hidden from this process", show_all_gpus};
  if (!V::can_access(*visible))
    return {"the driver gives no peer access", "Check the GPUs' links, and the host's IOMMU and PCIe ACS settings."};
  if (V::has_direct_link(*visible)) return {};
  if (peer.needs_hdp_flush)
    return {"only PCIe joins them, and that GPU's host data path would need a flush after each write",
            "Split the communicator into GPUs that xGMI joins."};
  if (own.socket != peer.socket && own.socket >= 0 && peer.socket >= 0 && !demanded)
    return {"only PCIe joins them, across processor sockets, where peer writes can be very slow",
            "Split the communicator by socket, or set RONDO_ALGORITHM=two_shot to use peer memory all the same."};
  return {};
}

}  // namespace rondo::detail::gpu
