// Blocking connect, send and receive for talking to a launcher's server (PMI, PyTorch's store, Horovod's store). Every
// wait warns when it gets long, and honours the job's timeout and stop token.
#pragma once

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <array>
#include <rondo/launch/parse/host_port.hpp>
#include <rondo/launch/startup_wait.hpp>
#include <rondo/os/socket.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

// Connects to all of the host's addresses at once, for at most 10 s, and returns the first that answers. If none does,
// the result is empty and `failure` says why.
[[gnu::cold]] inline os::descriptor try_connect(const host_port& at, const startup_wait& wait, std::string& failure) {
  failure = "its name does not resolve";
  std::vector<os::descriptor> pending;
  for (const os::address& a : at.resolve()) {
    os::socket_result attempt = os::start_connecting(a);
    failure = attempt.socket ? "no answer" : os::errno_text(attempt.problem);
    if (attempt.socket) pending.push_back(std::move(attempt.socket));
  }
  for (const instant limit = clock::now() + 10s; !pending.empty() && clock::now() < limit && !wait.overdue();) {
    os::poll_set set;
    for (const os::descriptor& socket : pending) os::watch(set, socket, POLLOUT);
    wait.pause(set);
    os::wait(set, 0s);
    for (std::size_t i = set.size(); i-- > 0;) {
      if (set[i].revents == 0) continue;
      const int problem = os::connection_problem(pending[i]);
      if (problem == 0) return std::move(pending[i]);
      failure = os::errno_text(problem);
      pending.erase(pending.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
  return {};
}

// Retries until the timeout, since the server may start late, and its name may resolve late. `name` is for messages.
inline os::descriptor connect_with_retry(const host_port& at, std::string_view name, const settings& config) {
  for (startup_wait wait{config};; wait.pause()) {
    std::string failure;
    if (os::descriptor socket = try_connect(at, wait, failure)) return socket;
    if (wait.time_to_warn()) wait.warn(text(name, " (", failure, ")"));
    if (wait.expired())
      fail(errc::bootstrap, "could not reach ", name, " within ", to_string(wait.waited()), " (", failure,
           ")\nCheck the address, the firewall, and that the launcher still runs.");
  }
}

// What a client throws when its connection fails, as opposed to being closed by the server.
struct connection_failure : error {
  using error::error;
};

// Repeats `request` on a new connection for as long as that fails. `reconnect` returns false if the server has gone.
auto resuming(const settings& config, const auto& request, const auto& reconnect) {
  for (const startup_wait wait{config};; wait.pause()) {
    try {
      return request();
    } catch (const connection_failure&) {
      if (wait.overdue() || !reconnect()) throw;
    }
  }
}

// Does not own the socket. That may be a blocking one shared with an MPI library, so each call passes MSG_DONTWAIT and
// the socket's flags stay as they are.
class blocking_client {
 public:
  blocking_client(const os::descriptor& socket, std::string name, const settings& config)
      : socket_{socket}, name_{std::move(name)}, config_{config} {}

  // A closed connection is no error here. The next receive reports it.
  void send(std::string_view bytes) {
    for (startup_wait wait{config_}; !bytes.empty();) {
      const os::io_result sent =
          os::to_io_result(::send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT));
      failed_ |= !sent && errno != EPIPE;
      if (sent == 0) pause(wait, POLLOUT);
      bytes.remove_prefix(sent.value_or(bytes.size()));
    }
  }

  // Waits until the server has read all that was sent. The socket must be a Unix one.
  void await_reading() const {
    int unread = 0;
    for (startup_wait wait{config_}; ::ioctl(socket_.get(), TIOCOUTQ, &unread) == 0 && unread != 0;)
      pause(wait, POLLIN);
  }

  // Waits for at least one more byte and buffers it. Returns false if the server closes the connection instead.
  bool receive_more() {
    std::array<char, 16384> buffer{};
    for (startup_wait wait{config_};; pause(wait, POLLIN)) {
      const os::io_result received =
          os::to_io_result(::recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT));
      failed_ |= !received && errno != EPIPE;
      received_.append(buffer.data(), received.value_or(0));
      if (received_.size() > max_reply_bytes) throw_protocol_error(received_);
      closed_by_server_ = !received;
      if (received != 0) return !closed_by_server_;
    }
  }

  std::string receive(std::size_t bytes) {
    if (bytes > max_reply_bytes) throw_protocol_error(text("a length of ", bytes));
    while (received_.size() < bytes) require_more();
    std::string reply = received_.substr(0, bytes);
    received_.erase(0, bytes);
    return reply;
  }

  std::string receive_line() {
    while (received_.find('\n') == std::string::npos) require_more();
    return receive(received_.find('\n') + 1);
  }

  std::string receive_until_close() {
    while (receive_more()) {
    }
    throw_if_failed();
    return receive(received_.size());
  }

  [[nodiscard]] bool closed_by_server() const { return closed_by_server_; }

  [[noreturn, gnu::cold]] void throw_protocol_error(std::string_view reply) const {
    fail(errc::bootstrap, name_, " gave an answer that makes no sense here: ", in_quotes(trimmed(reply)));
  }

 private:
  static constexpr std::size_t max_reply_bytes = 1 << 28;

  void require_more() {
    if (receive_more()) return;
    throw_if_failed();
    fail(errc::bootstrap, name_, " hung up during start-up");
  }

  void throw_if_failed() const {
    if (failed_) throw connection_failure{errc::bootstrap, text(name_, " hung up during start-up, or was cut off")};
  }

  void pause(startup_wait& wait, int events) const {
    if (wait.time_to_warn()) wait.warn(name_);
    if (wait.overdue()) fail(errc::bootstrap, "start-up waited ", to_string(wait.waited()), " in vain for ", name_);
    os::poll_set set;
    os::watch(set, socket_, events);
    wait.pause(std::move(set));
  }

  const os::descriptor& socket_;
  std::string name_, received_;
  const settings& config_;
  bool closed_by_server_ = false, failed_ = false;
};

}  // namespace rondo::detail
