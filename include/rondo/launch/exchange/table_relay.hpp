// Passes the table of a large job's peer infos down a tree of its ranks. The table grows with the job, so a server or a
// store that sent it to every rank would send the square of that.
//
//   server or store  -->  0  -->  2  -->  6 7        The numbers are positions in the tree. A rank listens at its usual
//                    |       `->  3  -->  8 9        addresses, and a child that connects gets one message.
//                    `->  1  -->  4 5
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <optional>
#include <rondo/launch/startup_wait.hpp>
#include <rondo/os/thread.hpp>
#include <rondo/wire/connect/acceptor.hpp>
#include <rondo/wire/connect/dialer.hpp>
#include <rondo/wire/connect/listener_set.hpp>
#include <rondo/wire/peer_table.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

struct relay_tree {
  static constexpr int fan_out = 2;

  // Up to this size, every rank gets the table from the server or the store itself.
  static constexpr int largest_flat_job = 128;

  // Negative for a position at the top.
  static int parent_of(int position, int size) { return size <= largest_flat_job ? -1 : (position / fan_out) - 1; }
  static bool has_children(int position, int size) { return parent_of(size - 1, size) >= position; }
};

// Where a rank's relay is. `topic` tells apart the relays that one rank may have, one after another.
struct relay_address {
  std::string id;
  wire::contact_info contact;

  static relay_address of(const std::string& peer_info, std::string_view topic = {}) {
    const wire::peer_info owner = wire::peer_info::unpack(peer_info);
    return {wire::hmac("relay", wire::pack(owner.nonce, topic)).substr(0, 16), owner.contact};
  }

  [[nodiscard]] std::string pack() const { return wire::pack(id) + contact.pack(); }
  static relay_address read(wire::reader& in) { return {in.bytes(), wire::contact_info::read(in)}; }
};

// The parent's side. Children may connect before it has the message.
class table_relay {
 public:
  table_relay(const relay_address& self, const wire::credentials& keys)
      : acceptor_{wire::listener_set{self.contact}.sockets, self.id} {
    acceptor_.open(keys);
    thread_.start([this] { serve(); });
  }
  table_relay(const table_relay&) = delete;
  table_relay& operator=(const table_relay&) = delete;

  ~table_relay() {
    await_delivery(unsent_bytes_);
    thread_.stop();
  }

  void publish(std::string message) {
    const std::scoped_lock guard{lock_};
    unsent_bytes_ = message.size();
    message_ = std::move(message);
    thread_.wake();
  }

 private:
  struct child {
    wire::message_socket connection;
    bool served = false;
  };

  [[gnu::cold]] void serve() {
    for (os::poll_set set; thread_.sleep(set, set.empty() ? 0s : 100ms);) {
      std::vector<wire::connection> authenticated;
      try {
        acceptor_.advance(authenticated);
      } catch (const error&) {
        os::sleep_for(1ms);  // it has no descriptor for a child, which dials again
      }
      for (wire::connection& accepted : authenticated) children_.push_back({{std::move(accepted.socket), 0}});
      set.clear();
      acceptor_.watch(set);
      const std::scoped_lock guard{lock_};
      std::size_t bytes = 0;
      children_.remove_if([&](child& each) {
        if (message_ && !std::exchange(each.served, true)) each.connection.send(*message_);
        each.connection.flush();
        const bool has_spoken = each.connection.receive().has_value();
        each.connection.watch(set);
        bytes += each.connection.undelivered();
        return has_spoken || each.connection.ended();
      });
      unsent_bytes_ = bytes;
    }
  }

  wire::acceptor acceptor_;
  std::list<child> children_;
  std::atomic<std::size_t> unsent_bytes_ = 0;
  std::mutex lock_;  // guards message_
  std::optional<std::string> message_;
  os::service_thread thread_;
};

// The child's side. It never blocks.
class relay_client {
 public:
  relay_client(const relay_address& parent, wire::credentials self, interval liveness)
      : dialer_{{.routes = wire::routes_to(parent.contact, os::network_identity(), os::list_interfaces()),
                 .acceptor = parent.id,
                 .retry_period = wire::first_retry_period(liveness)},
                std::move(self)},
        keep_alive_{wire::keep_alive_period(liveness)} {}

  // Returns the message once it has come.
  [[gnu::cold]] std::optional<std::string> advance() {
    if (!connection_.socket) {
      wire::connection made = dialer_.advance();
      if (!made) return std::nullopt;
      connection_ = {std::move(made.socket), wire::max_message_bytes};
      os::keep_alive(connection_.socket.descriptor(), keep_alive_);
    }
    connection_.flush();
    return connection_.receive();
  }

  [[nodiscard]] bool is_connected() const { return connection_.open(); }
  [[nodiscard]] bool is_refused() const { return dialer_.exhausted(); }
  [[nodiscard]] bool has_hung_up() const { return connection_.socket && connection_.ended(); }

  void pause(const startup_wait& wait) const {
    os::poll_set set;
    instant wake_at = instant::max();
    if (connection_.socket) {
      connection_.watch(set);
    } else {
      dialer_.watch(set, wake_at);
    }
    wait.pause(std::move(set), wake_at);
  }

 private:
  wire::dialer dialer_;
  interval keep_alive_;
  wire::message_socket connection_;
};

}  // namespace rondo::detail
