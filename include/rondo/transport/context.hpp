// The engine's implementation of transport::context. It shows the built-in transports more than a user's policy sees.
#pragma once

#include <functional>
#include <rondo/api/transport_policy.hpp>
#include <rondo/control/bootstrap_allgather.hpp>
#include <rondo/core/placement.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

class transport_context final : public transport::context {
 public:
  transport_context(const settings& job_config, control_thread& job_control, const comm_state& world,
                    const placement& job_hosts)
      : context{world.rank, world.size}, config{job_config}, control{job_control}, hosts{job_hosts}, world_{world} {}

  [[nodiscard]] bool same_host(int a, int b) const override { return hosts.same_host(a, b); }

  [[nodiscard]] std::vector<std::string> allgather(std::string_view mine) const override {
    return detail::allgather(control, world_, mine);
  }

  [[nodiscard]] std::vector<std::string> allgather_while(std::string_view mine,
                                                         const std::function<void()>& poll) const {
    return detail::allgather(control, world_, mine, poll);
  }

  void remark(std::string_view line) override { remarks += text(line, "\n"); }

  const settings& config;
  control_thread& control;
  const placement& hosts;
  std::string remarks;
  bool requires_hardware = false;  // `automatic` is trying a network, and has no use for a provider in software

 private:
  const comm_state& world_;
};

// Every context that a transport is given is the engine's.
inline transport_context& internals(transport::context& job) { return static_cast<transport_context&>(job); }
inline const transport_context& internals(const transport::context& job) {
  return static_cast<const transport_context&>(job);
}

}  // namespace rondo::detail
