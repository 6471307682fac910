// The registry of optional networks. Including <rondo/ucx.hpp> or <rondo/ofi.hpp> adds one to it during static
// initialisation, and `automatic` looks there.
#pragma once

#include <array>
#include <atomic>
#include <rondo/api/transports.hpp>
#include <rondo/transport/shm.hpp>
#include <string>
#include <string_view>

namespace rondo::detail {

template <transport_policy Net>
std::unique_ptr<any_transport> make_network(transport::context& job, bool with_shared_memory) {
  return with_shared_memory ? make_transport<transport::hybrid<Net>>(job) : make_transport<Net>(job);
}

struct network {
  using maker = std::unique_ptr<any_transport> (*)(transport::context&, bool with_shared_memory);

  std::string_view name;
  std::atomic<maker> make = nullptr;  // null unless it is registered
};

inline constinit std::array<network, 2> networks{{{"ucx"}, {"ofi"}}};

inline network& find_network(std::string_view name) { return networks[name == networks[0].name ? 0 : 1]; }

// Such as ", ucx, ofi", to continue a list in an error message.
inline std::string registered_network_names() {
  std::string names;
  for (const network& n : networks)
    if (n.make != nullptr) names += text(", ", n.name);
  return names;
}

// Chooses among the registered networks. It is itself registered, along with the first of them, so that a program with
// none does not compile it.
struct network_selector {
  std::string (*list_candidates)();
  std::unique_ptr<any_transport> (*choose)(transport::context&);
};

inline constinit std::atomic<const network_selector*> registered_selector = nullptr;

}  // namespace rondo::detail
