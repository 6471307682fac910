// Decides when a TCP stream gets more subflows, or goes back to its first route after a failover, and dials for that.
//
// A stream is striped once it is seen to be limited by the network: the kernel holds data that it cannot send yet,
// though the receiver has room. It then gets eight connections, spread over the peer's interfaces, since clouds and
// bonded links limit each flow. Both ranks must agree, because each does this for only a few peers.
#pragma once

#include <algorithm>
#include <optional>
#include <rondo/transport/context.hpp>
#include <rondo/wire/connect/interface_choice.hpp>
#include <rondo/wire/stream/resumable_stream.hpp>
#include <utility>
#include <vector>

namespace rondo::detail {

class subflow_manager {
 public:
  // `striped_peers` counts for all of the rank's streams.
  subflow_manager(const transport_context& job, int peer, int& striped_peers)
      : job_{job}, peer_{peer}, striped_peers_{striped_peers} {}

  // For a new generation, which has only its primary connection.
  void start_afresh(const wire::subflow& primary) {
    const bool was_away = std::exchange(is_away_, first_route_ && first_route_ != primary.peer_address.at(0));
    if (!first_route_) first_route_ = primary.peer_address.at(0);
    // A route that keeps failing is gone back to later each time.
    if (was_away && !is_away_) until_return_ = std::min<interval>(4 * until_return_, 1h);
    age_ = {};
    last_ = {};
    dialing_ = false;
    until_next_step_ = {};
    pause_ = first_pause;
  }

  // Call it periodically, while the stream is healthy.
  void maintain(wire::resumable_stream& stream, interval elapsed) {
    if (stream.primary()->own_address.loopback()) return;
    if (!wanted_ && striped_peers_ < max_striped_peers &&
        (stream.peer_wants_subflows() || is_limited_by_network(stream, elapsed))) {
      wanted_ = true;
      ++striped_peers_;
      stream.ask_for_subflows();
      stream.flush();
    }
    age_ += elapsed;
    const bool stripes = wanted_ && stream.peer_wants_subflows();
    if (job_.rank() > peer_ || !(stripes || (is_away_ && age_ >= until_return_))) return;

    // An interface that does not answer is tried again, less and less often.
    until_next_step_ -= elapsed;
    if (until_next_step_ > interval{}) return;
    dialing_ = !dialing_;
    until_next_step_ = dialing_ ? 3s : std::exchange(pause_, std::min<interval>(2 * pause_, 1min));
    job_.control.with_connections([&](connection_manager& connections) {
      connections.cancel_dials(wire::purpose::tcp, peer_);
      if (dialing_ && stripes) dial_missing(stream, connections);
      if (dialing_ && !stripes) dial_first_route(stream, connections);
    });
  }

 private:
  static constexpr int max_striped_peers = 8;
  static constexpr interval first_pause = 2s;

  bool is_limited_by_network(const wire::resumable_stream& stream, interval elapsed) {
    if (stream.unacknowledged() < 2 * wire::stripe_scheduler::stripe_bytes) return false;
    const os::tcp_status now = os::tcp_status::of(stream.primary()->socket.descriptor());
    const os::tcp_status before = std::exchange(last_, now);
    const bool receiver_is_late =
        now.window_limited - before.window_limited > std::min(now.busy - before.busy, elapsed) / 2;
    if (now.bytes_unsent != 0 && now.bytes_acknowledged != before.bytes_acknowledged && !receiver_is_late) ++sightings_;
    return sightings_ >= 2;
  }

  void dial_first_route(const wire::resumable_stream& stream, connection_manager& connections) const {
    wire::dial_request request = connections.request_for({wire::purpose::tcp, peer_, 0, stream.next_generation()});
    std::erase_if(request.routes, [&](const os::address& each) { return each.at(0) != first_route_; });
    connections.keep_dialing(request);
  }

  void dial_missing(const wire::resumable_stream& stream, connection_manager& connections) const {
    wire::dial_request request =
        connections.request_for({wire::purpose::tcp, peer_, 0, stream.generation()}, stream.primary()->peer_address);
    if (request.routes.empty()) return;
    const std::vector<os::interface> own = os::allowed_interfaces(connections.interfaces(), job_.config.interface);
    std::vector<os::address> routes{request.routes.front()};
    for (const os::address& more : wire::further_routes(job_.control.ranks()[peer_].contact, routes.front(), own))
      routes.push_back(more);
    for (std::size_t number = 1; number < wire::max_subflows; ++number) {
      if (stream.subflows()[number]) continue;
      request.key.id = number;
      request.routes = {routes[number % routes.size()]};
      connections.keep_dialing(request);
    }
  }

  const transport_context& job_;
  int peer_;
  int& striped_peers_;
  os::tcp_status last_;
  int sightings_ = 0;
  bool wanted_ = false, dialing_ = false;
  interval until_next_step_{}, pause_ = first_pause;

  std::optional<os::address> first_route_;
  bool is_away_ = false;  // the primary connection takes another route
  interval age_{}, until_return_ = first_pause;
};

}  // namespace rondo::detail
