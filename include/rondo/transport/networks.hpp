// The networks that a program offers to `automatic` by including their headers, and which of them suit this host.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <rondo/os/adapters.hpp>
#include <rondo/transport/any_transport.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

struct network {
  using maker = std::unique_ptr<any_transport> (*)(transport::context&, bool with_shared_memory);

  std::string_view name;
  std::atomic<maker> make = nullptr;  // null unless it is on offer
};

inline constinit std::array<network, 2> networks{{{"ucx"}, {"ofi"}}};

[[gnu::cold]] inline network& network_named(std::string_view name) {
  return networks[name == networks[0].name ? 0 : 1];
}

// Each behind a comma.
[[gnu::cold]] inline std::string spell_networks() {
  std::string names;
  for (const network& n : networks) names += n.make != nullptr ? text(", ", n.name) : "";
  return names;
}

// For a rank's card: "ucx,ofi" or the like, best first. UCX is made for InfiniBand and RoCE, and libfabric drives all.
[[gnu::cold]] inline std::string promising_networks() {
  bool for_ucx = false;
  bool for_libfabric = false;
  for (const os::adapter& a : os::list_adapters()) (a.prefers_libfabric ? for_libfabric : for_ucx) |= a.flaw.empty();
  std::string list;
  const auto add = [&](bool suits, std::string_view name) {
    if (suits && network_named(name).make != nullptr) list += text(list.empty() ? "" : ",", name);
  };
  add(for_libfabric, "ofi");
  add(for_ucx, "ucx");
  add(for_ucx && !for_libfabric, "ofi");
  return list;
}

}  // namespace rondo::detail
