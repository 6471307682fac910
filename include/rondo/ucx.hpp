// The UCX transport, for InfiniBand and RoCE. Including this header anywhere in a program makes it available to
// `transport::automatic`. The program does not link to UCX: the library is loaded when a job selects it.
#pragma once

#include <memory>
#include <rondo/transport/fabric/fabric_transport.hpp>
#include <rondo/transport/fabric/startup/network_selection.hpp>
#include <rondo/transport/ucx/context.hpp>
#include <string_view>

namespace rondo {
namespace transport {

class ucx : public detail::fabric_transport {
 public:
  explicit ucx(context& job) : fabric_transport{job, name(), detail::open_fabric<detail::ucx::context>} {}

  static constexpr std::string_view name() { return "ucx"; }
};

}  // namespace transport

namespace detail {

inline const bool ucx_offered = register_network("ucx", make_network<transport::ucx>);

}  // namespace detail
}  // namespace rondo
