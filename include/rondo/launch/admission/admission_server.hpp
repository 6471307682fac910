// Where newcomers queue at one member of an open job. Its thread only accepts and checks them. `grow` takes them from
// the queue, and speaks to them on the calling thread (invitation.hpp).
//
//   newcomer                   member
//   its peer info        ->
//                        <-    refusal, if its settings differ
//                        <-    ping, in `grow`
//   an empty message     ->
//                        <-    peer_infos: its rank, the number of members, and the table of the larger job
//   an empty message     ->
//
// A newcomer queues at every member that its ticket names, so no one member is needed.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <rondo/launch/admission/ticket.hpp>
#include <rondo/os/thread.hpp>
#include <rondo/wire/connect/acceptor.hpp>
#include <rondo/wire/connect/dialer.hpp>
#include <rondo/wire/connect/listener_set.hpp>
#include <rondo/wire/peer_table.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

enum class admission_reply : std::uint8_t { refusal, ping, peer_infos };

struct queued_newcomer {
  wire::message_socket connection;
  wire::peer_info info{};
};

// What a newcomer must have in common with the members.
struct admission_rules {
  std::string transport, algorithms;
  bool needs_one_host = false;  // because of those two
  bool takes_gpu_ranks = false;
  interval liveness{};  // with a shorter one, a newcomer could drop members that the job would wait for

  [[nodiscard, gnu::cold]] std::optional<error> check(const wire::peer_info& newcomer, bool is_local) const {
    const auto differs = [](std::string_view what, std::string_view theirs, std::string_view ours) {
      return error{errc::mismatch, text("this newcomer and the job disagree on the ", what, "\n  the newcomer: ",
                                        theirs, "\n  the job: ", ours, "\nIt must be the same on every rank.")};
    };
    if (newcomer.transport != transport) return differs("transport", newcomer.transport, transport);
    if (newcomer.algorithms != algorithms)
      return differs("forced algorithms or tuning table", newcomer.algorithms, algorithms);
    if (newcomer.liveness < liveness)
      return error{errc::mismatch, text("this newcomer's liveness is ", to_string(newcomer.liveness),
                                        ", and must be at least the job's, which is ", to_string(liveness))};
    if (needs_one_host && !(is_local && newcomer.shares_memory))
      return error{errc::mismatch,
                   "this newcomer cannot share memory with the job, whose transport or forced algorithm needs that"};
    if (newcomer.has_gpu && !takes_gpu_ranks)
      return error{errc::mismatch, "this newcomer is a GPU rank, and the job's ranks have all joined without a GPU"};
    return std::nullopt;
  }
};

class admission_server {
 public:
  [[gnu::cold]] admission_server(const settings& config, std::string ticket_key, admission_rules rules,
                                 wire::listener_set listeners)
      : key{std::move(ticket_key)},
        contact{listeners.contact},
        rules_{std::move(rules)},
        keep_alive_{wire::keep_alive_period(config.liveness)},
        acceptor_{std::move(listeners.sockets), ticket::server_id(contact)} {
    acceptor_.open({.security = config.security, .shared_key = key});
    thread_.start([this] { serve(); });
  }

  [[nodiscard]] bool has_queue() const { return has_queue_.load(std::memory_order_relaxed); }

  // In the order of their arrival.
  std::list<queued_newcomer> take_queue() {
    const std::scoped_lock guard{lock_};
    has_queue_ = false;
    thread_.wake();
    return std::exchange(queue_, {});
  }

  // Drops the newcomers with those nonces. One that is alive connects again.
  void dismiss(const std::vector<std::string>& nonces) {
    const std::scoped_lock guard{lock_};
    queue_.remove_if([&](const queued_newcomer& each) { return std::ranges::count(nonces, each.info.nonce) != 0; });
    has_queue_ = !queue_.empty();
    thread_.wake();
  }

  const std::string key;
  const wire::contact_info contact;

 private:
  static constexpr std::size_t max_message_bytes = 1 << 20;

  // Nothing that happens here may harm the job, so an error only delays the newcomers.
  [[gnu::cold]] void serve() {
    for (os::poll_set set; thread_.sleep(set, set.empty() ? 0s : 1s);) {
      set.clear();
      try {
        advance();
      } catch (const error&) {
        os::sleep_for(10ms);  // in case it recurs at once, as a lack of descriptors does
      }
      acceptor_.watch(set);
      for (const queued_newcomer& each : arriving_) each.connection.watch(set);
      const std::scoped_lock guard{lock_};
      for (const queued_newcomer& each : queue_) each.connection.watch(set);
    }
  }

  void advance() {
    std::vector<wire::connection> authenticated;
    acceptor_.advance(authenticated);
    for (wire::connection& accepted : authenticated) {
      os::keep_alive(accepted.socket.descriptor(), keep_alive_);
      arriving_.push_back({{std::move(accepted.socket), max_message_bytes}});
    }
    const std::scoped_lock guard{lock_};
    arriving_.remove_if([&](queued_newcomer& each) { return examine(each); });
    queue_.remove_if([](queued_newcomer& each) { return each.connection.receive() || each.connection.ended(); });
    has_queue_ = !queue_.empty();
  }

  // Returns true once the newcomer has been queued or turned away.
  bool examine(queued_newcomer& newcomer) try {
    const std::optional<std::string> message = newcomer.connection.receive();
    if (!message) return newcomer.connection.ended();
    newcomer.info = wire::peer_info::unpack(*message);
    const bool is_local = os::peer_user(newcomer.connection.socket.descriptor()).has_value();
    if (const std::optional<error> refusal = rules_.check(newcomer.info, is_local)) {
      newcomer.connection.send(wire::pack(admission_reply::refusal) + wire::pack_error(*refusal));
      return true;
    }
    queue_.remove_if([&](const queued_newcomer& earlier) { return earlier.info.nonce == newcomer.info.nonce; });
    queue_.push_back(std::move(newcomer));
    return true;
  } catch (const error&) {
    return true;
  }

  admission_rules rules_;
  interval keep_alive_;
  wire::acceptor acceptor_;
  std::list<queued_newcomer> arriving_;  // they have the key, and have not yet sent their peer info
  std::mutex lock_;                      // guards queue_
  std::list<queued_newcomer> queue_;
  std::atomic<bool> has_queue_ = false;
  os::service_thread thread_;  // last, so that it stops first
};

}  // namespace rondo::detail
