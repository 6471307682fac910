// The libfabric transport, for EFA, Slingshot and Omni-Path. Including this header anywhere in a program makes it
// available to `transport::automatic`. The program does not link to libfabric: the library is loaded when a job selects
// it.
#pragma once

#include <memory>
#include <rondo/transport/fabric/fabric_transport.hpp>
#include <rondo/transport/fabric/startup/network_selection.hpp>
#include <rondo/transport/ofi/context.hpp>
#include <string_view>

namespace rondo {
namespace transport {

class ofi : public detail::fabric_transport {
 public:
  explicit ofi(context& job) : fabric_transport{job, name(), detail::open_fabric<detail::ofi::context>} {}

  static constexpr std::string_view name() { return "ofi"; }
};

}  // namespace transport

namespace detail {

inline const bool ofi_offered = register_network("ofi", make_network<transport::ofi>);

}  // namespace detail
}  // namespace rondo
