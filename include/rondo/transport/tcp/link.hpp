// The TCP data stream to one peer. It keeps a resumable stream connected: it dials when there is no connection or when
// data has stopped moving, adds subflows when the network is what limits it, and reports a path that stays broken.
#pragma once

#include <algorithm>
#include <rondo/transport/context.hpp>
#include <rondo/transport/protocol/byte_stream.hpp>
#include <rondo/transport/tcp/link_meter.hpp>
#include <rondo/transport/tcp/subflow_manager.hpp>
#include <rondo/wire/stream/resumable_stream.hpp>
#include <string>
#include <utility>

namespace rondo::detail {

// What all of a rank's links share.
struct tcp_resources {
  const transport_context& job;
  wire::page_pool pages{};
  int striped_peers = 0;
};

class tcp_link final : public byte_stream {
 public:
  tcp_link(tcp_resources& shared, int peer_rank)
      : byte_stream{true},
        peer{peer_rank},
        control_{shared.job.control},
        liveness_{shared.job.config.liveness},
        timeout_{shared.job.config.timeout},
        is_lower_{shared.job.rank() < peer},
        stream_{shared.pages, is_lower_},
        subflows_{shared.job, peer, shared.striped_peers},
        dials_at_once_{is_lower_} {}

  os::io_result write(std::span<iovec> buffers) override {
    if (peer_has_gone_) return drop(buffers);
    const std::size_t taken = stream_.write(buffers);
    if (taken == 0) dial_if_unconnected();
    return taken;
  }

  os::io_result read(std::span<iovec> buffers) override {
    const std::size_t got = stream_.read(buffers);
    if (got == 0 && peer_has_gone_ && stream_.input_ended()) return std::nullopt;
    return got;
  }

  os::io_result resume_writing() override {
    if (peer_has_gone_ && !drops_writes_) return std::nullopt;
    return stream_.flush() ? 1 : 0;
  }

  bool release(std::uint64_t position, bool& moved) override {
    if (drops_writes_ || stream_.release(position, moved)) return true;
    dial_if_unconnected();
    return false;
  }

  void copy_borrowed() override {
    if (!peer_has_gone_) stream_.copy_borrowed();
  }

  [[nodiscard]] bool is_writing() const override { return stream_.has_output(); }
  [[nodiscard]] bool needs_read() const override { return stream_.is_full(); }
  void watch(os::poll_set& set, bool to_read, bool /*to_write*/) override { stream_.watch(set, to_read); }

  [[nodiscard]] bool delivered() const override { return stream_.unacknowledged() == 0; }

  [[nodiscard]] bool closed_unread() const override {
    if (delivered() && dropped_ == 0) return false;
    const peer_status status = control_.peer(peer);
    return status.disconnected && !status.failed;
  }

  // The lower rank of a pair dials as soon as it needs a connection. The higher one waits for the next `maintain`, by
  // when it usually has one, unless it is told to `dial_first`.
  void dial_if_unconnected() {
    if (dials_at_once_ && !dialing_ && !stream_.healthy()) dial();
  }
  void dial_first() {
    if (!dialing_ && stream_.primary() == nullptr) dial();
  }

  void attach(wire::connection fresh) {
    const std::uint64_t number = fresh.key.id;
    const bool was_in_use = stream_.primary() == nullptr || stream_.primary()->heard;
    note_altered_bytes();
    if (peer_has_gone_ || !stream_.attach(std::move(fresh), number) || number != 0) return;
    stop_dialing();
    subflows_.start_afresh(*stream_.primary());
    meter_.start_afresh();
    dials_at_once_ = is_lower_ && was_in_use;
    connection_age_ = {};
    ++connections_in_stall_;
  }

  void acknowledge() {
    if (!peer_has_gone_) stream_.acknowledge();
  }

  // The periodic work, after all that has arrived has been read. `sends` and `receives` say whether any are pending.
  // Returns whether a long message is moving.
  [[gnu::cold]] bool maintain(interval elapsed, bool sends, bool receives) {
    if (peer_has_gone_) return false;
    stream_.check_connections();
    stream_.acknowledge();
    connection_age_ += elapsed;
    furthest_arrived_ = std::max(furthest_arrived_, stream_.arrived());
    const std::uint64_t position = furthest_arrived_ + stream_.acknowledged() + stream_.received();
    const bool moved = std::exchange(last_position_, position) != position;
    const bool was_waiting = std::exchange(waiting_, !delivered() || (sends && !stream_.healthy()));
    note_stall(!moved && was_waiting && waiting_ ? stalled_for_ + elapsed : interval{});
    if (moved || waiting_ || was_waiting) record_figures(elapsed);

    const bool lacks_connection = !stream_.healthy() && (waiting_ || (receives && (is_lower_ || position != 0)));
    if (!lacks_connection && stalled_for_ == interval{}) {
      if (dialing_) stop_dialing();
      if (stream_.healthy()) subflows_.maintain(stream_, elapsed);
      return moved;
    }
    if (const peer_status status = control_.probe(peer); status.departed()) {
      give_up(status);
    } else if (!blamed_ && path_is_broken()) {
      blame_path();
    } else if (!dialing_ && (lacks_connection || seems_dead())) {
      dial();
    }
    return moved;
  }

  [[nodiscard]] bool input_ended() const { return stream_.input_ended(); }
  [[nodiscard]] std::uint64_t unacknowledged() const { return stream_.unacknowledged(); }

  const int peer;

 private:
  void dial() {
    dialing_ = true;
    control_.with_connections([&](connection_manager& connections) {
      connections.cancel_dials(wire::purpose::tcp, peer);
      wire::dial_request request = connections.request_for({wire::purpose::tcp, peer, 0, stream_.next_generation()});
      if (stream_.primary() != nullptr)
        request.retry_period =
            std::max<interval>(std::clamp<interval>(liveness_ / 16, 100ms, 500ms), 4 * stream_.round_trip());
      // A path may let connections open and yet lose their data, so each further try starts with another address.
      if (auto& routes = request.routes; !routes.empty() && !routes.front().loopback()) {
        // NOLINTNEXTLINE(modernize-use-ranges): Clang 15 cannot compile the subrange that it returns
        std::rotate(routes.begin(), routes.begin() + (connections_in_stall_ % std::ssize(routes)), routes.end());
      }
      connections.keep_dialing(request);
    });
  }

  void stop_dialing() {
    dialing_ = false;
    control_.with_connections([&](connection_manager& all) { all.cancel_dials(wire::purpose::tcp, peer); });
  }

  // A peer that is only silent may have sent more, and may yet be heard.
  void give_up(const peer_status& status) {
    stop_dialing();
    note_stall({});
    peer_has_gone_ = !stream_.healthy();
    drops_writes_ = peer_has_gone_ && !status.failed && stream_.primary() != nullptr;
  }

  // A message to a peer that has just left in good order is reported as never received, and is no error: whether it
  // was sent a moment before or after is chance. That holds for as much as a socket would have taken.
  os::io_result drop(std::span<const iovec> buffers) {
    const std::uint64_t before = dropped_;
    for (const iovec& each : buffers) dropped_ += each.iov_len;
    drops_writes_ &= dropped_ <= (4 << 20);
    return drops_writes_ ? os::io_result{dropped_ - before} : std::nullopt;
  }

  // A peer acknowledges within a tick of its control thread, so a long stall is the connection's fault or the path's.
  // If the kernel sees nothing amiss, the peer is more likely short of processor time.
  [[nodiscard]] bool seems_dead() const {
    const auto is_retransmitting = [](const std::unique_ptr<wire::subflow>& each) {
      return each && os::tcp_status::of(each->socket.descriptor()).retransmitting;
    };
    const interval patience = std::clamp<interval>(liveness_ / 8, 200ms, 1s) + (4 * stream_.round_trip());
    const interval quiet = std::min(stalled_for_, connection_age_);
    return quiet >= 4 * patience || (quiet >= patience && std::ranges::any_of(stream_.subflows(), is_retransmitting));
  }

  // The failure detector gets time to report a rank that is silent altogether. But if connections keep opening, that is
  // not the case, and neither is a gap, so the job's timeout applies too.
  [[nodiscard]] bool path_is_broken() const {
    return stalled_for_ > liveness_ + (2 * link_timing{liveness_}.refutation) + 1s ||
           (connects_in_vain() && stalled_for_ > timeout_);
  }

  [[nodiscard]] bool connects_in_vain() const { return connections_in_stall_ > 1; }

  void note_stall(interval length) {
    const bool stalled = length != interval{};
    if (stalled != (stalled_for_ != interval{})) control_.note_path(peer, stalled);
    stalled_for_ = length;
    if (stalled) return;
    connections_in_stall_ = 0;
    blamed_ = false;
    bytes_were_altered_ = false;
  }

  // A link within a host is left out, since it would make all links between hosts look slow.
  void record_figures(interval elapsed) {
    if (control_.ranks().same_network(peer)) return;
    link_figures figures = meter_.measure(stream_, elapsed);
    figures.peer = peer;
    figures.stalled_for = stalled_for_;
    control_.tcp_links().add(figures);
  }

  void note_altered_bytes() {
    for (const std::unique_ptr<wire::subflow>& each : stream_.subflows())
      bytes_were_altered_ |= each && each->socket.problem() == EBADMSG;
  }

  [[gnu::cold]] void blame_path() {
    blamed_ = true;
    std::string route;
    std::string dial_report;
    control_.with_connections([&](const connection_manager& connections) {
      dial_report = connections.dial_report(wire::purpose::tcp, peer);
      if (const wire::subflow* const last = stream_.primary())
        route =
            text(" from ", connections.interface_with(last->own_address), " to ", last->peer_address.at(0).to_string());
    });
    std::string cause =
        text("No new connection opens (", dial_report, "). Check the firewall and the routes between the hosts.");
    if (connects_in_vain() || dial_report.empty())
      cause = bytes_were_altered_ ? "Connections open, but something on the path alters their bytes."
                                  : "Connections open, but large packets are lost. Check that the hosts' MTU is no "
                                    "larger than that of every switch and tunnel between them.";
    control_.blame_path(
        peer, text(": both are alive, but no data has passed", route, " for ", to_string(stalled_for_), "\n", cause));
  }

  control_thread& control_;
  interval liveness_, timeout_;
  bool is_lower_;
  wire::resumable_stream stream_;
  subflow_manager subflows_;
  link_meter meter_;

  bool dials_at_once_, dialing_ = false;
  bool peer_has_gone_ = false, drops_writes_ = false;
  std::uint64_t dropped_ = 0;
  interval connection_age_{};

  // About the present stall, if there is one.
  std::uint64_t furthest_arrived_ = 0;  // so that sending the same bytes again does not count as progress
  std::uint64_t last_position_ = 0;
  bool waiting_ = false;
  interval stalled_for_{};
  int connections_in_stall_ = 0;
  bool blamed_ = false, bytes_were_altered_ = false;
};

}  // namespace rondo::detail
