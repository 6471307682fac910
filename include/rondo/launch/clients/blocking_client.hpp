// Questions and answers with a launcher's server, on start-up's terms of waiting.
#pragma once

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

// Tries all of a name's addresses at once, for a bounded time. Without a socket, `why` says what became of them.
[[gnu::cold]] inline os::descriptor try_to_reach(const host_port& at, const startup_wait& wait, std::string& why) {
  why = "its name does not resolve";
  std::vector<os::descriptor> calls;
  for (const os::address& a : at.resolve()) {
    os::socket_result made = os::start_connecting(a);
    why = made.socket ? "no answer" : os::errno_text(made.problem);
    if (made.socket) calls.push_back(std::move(made.socket));
  }
  for (const instant limit = clock::now() + 10s; !calls.empty() && clock::now() < limit && !wait.overdue();) {
    os::poll_set set;
    for (const os::descriptor& call : calls) os::watch(set, call, POLLOUT);
    wait.pause(set);
    os::wait(set, 0s);
    for (std::size_t i = set.size(); i-- > 0;) {
      if (set[i].revents == 0) continue;
      const int problem = os::connection_problem(calls[i]);
      if (problem == 0) return std::move(calls[i]);
      why = os::errno_text(problem);
      calls.erase(calls.begin() + static_cast<std::ptrdiff_t>(i));
    }
  }
  return {};
}

// The server may start late, and so may its name.
[[gnu::cold]] inline os::descriptor connect_with_retry(const host_port& at, std::string_view name,
                                                       const settings& config) {
  for (startup_wait wait{config};; wait.pause()) {
    std::string why;
    if (os::descriptor socket = try_to_reach(at, wait, why)) return socket;
    if (wait.time_to_warn()) wait.warn(text(name, " (", why, ")"));
    if (wait.expired())
      fail(errc::bootstrap, "could not reach ", name, " within ", to_string(wait.waited()), " (", why,
           ")\nCheck the address, the firewall, and that the launcher still runs.");
  }
}

// The socket may be a blocking one that another library shares, so its flags are left alone.
class blocking_client {
 public:
  blocking_client(const os::descriptor& socket, std::string name, const settings& config)
      : socket_{socket}, name_{std::move(name)}, config_{config} {}

  // A server that has hung up shows in the next answer.
  [[gnu::cold]] void say(std::string_view words) const {
    for (startup_wait wait{config_}; !words.empty();) {
      const os::io_result sent =
          os::to_io_result(::send(socket_.get(), words.data(), words.size(), MSG_NOSIGNAL | MSG_DONTWAIT));
      if (sent == 0) pause(wait, POLLOUT);
      words.remove_prefix(sent.value_or(words.size()));
    }
  }

  // Waits for more, and is false if the server hangs up instead.
  [[gnu::cold]] bool hear_more() {
    std::array<char, 16384> piece{};
    for (startup_wait wait{config_};; pause(wait, POLLIN)) {
      const os::io_result got = os::to_io_result(::recv(socket_.get(), piece.data(), piece.size(), MSG_DONTWAIT));
      heard_.append(piece.data(), got.value_or(0));
      if (heard_.size() > longest_answer) nonsense(heard_);
      hung_up_ = !got;
      if (got != 0) return !hung_up_;
    }
  }

  [[gnu::cold]] std::string hear(std::size_t bytes) {
    if (bytes > longest_answer) nonsense(text("a length of ", bytes));
    while (heard_.size() < bytes) insist();
    std::string answer = heard_.substr(0, bytes);
    heard_.erase(0, bytes);
    return answer;
  }

  [[gnu::cold]] std::string hear_line() {
    while (heard_.find('\n') == std::string::npos) insist();
    return hear(heard_.find('\n') + 1);
  }

  [[gnu::cold]] std::string hear_to_the_end() {
    while (hear_more()) {
    }
    return hear(heard_.size());
  }

  [[nodiscard]] bool hung_up() const { return hung_up_; }

  [[noreturn, gnu::cold]] void nonsense(std::string_view answer) const {
    fail(errc::bootstrap, name_, " gave an answer that makes no sense here: ", in_quotes(trimmed(answer)));
  }

 private:
  static constexpr std::size_t longest_answer = 1 << 28;

  void insist() {
    if (!hear_more()) fail(errc::bootstrap, name_, " hung up during start-up");
  }

  [[gnu::cold]] void pause(startup_wait& wait, int events) const {
    if (wait.time_to_warn()) wait.warn(name_);
    if (wait.overdue()) fail(errc::bootstrap, "start-up waited ", to_string(wait.waited()), " in vain for ", name_);
    os::poll_set set;
    os::watch(set, socket_, events);
    wait.pause(std::move(set));
  }

  const os::descriptor& socket_;
  std::string name_, heard_;
  const settings& config_;
  bool hung_up_ = false;
};

}  // namespace rondo::detail
