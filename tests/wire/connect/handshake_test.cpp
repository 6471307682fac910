// The connection handshake, and what strangers can do to an acceptor.
#include <sys/resource.h>

#include <rondo/wire/connect/acceptor.hpp>
#include <rondo/wire/connect/dialer.hpp>
#include <rondo/wire/connect/listener_set.hpp>

#include "support/hosts.hpp"

namespace test {
namespace {

namespace wire = rondo::detail::wire;
namespace os = rondo::detail::os;
using rondo::detail::security_level;

wire::credentials member() { return {.rank = 3, .shared_key = "key"}; }

std::string connection_key_from(const std::string& shared_key) {
  return wire::credentials{.shared_key = shared_key}.key_for(0, {});
}

std::string hello_with(const std::string& shared_key, const std::string& nonce) {
  const std::string hello = wire::hello{.acceptor = "id", .key = {wire::purpose::tcp, 3}, .nonce = nonce}.pack();
  return hello + wire::pack(wire::handshake_mac(connection_key_from(shared_key), "hello", hello));
}

std::string proof_for(const std::string& transcript) {
  return wire::handshake_mac(connection_key_from("key"), "dialer", transcript);
}

// An acceptor and its clients, all driven by one thread.
struct acceptor_fixture {
  explicit acceptor_fixture(const wire::tcp_request& tcp = {}) : own{listening(tcp)} {
    acceptor.open({.rank = 7, .shared_key = "key"});
  }

  static wire::listener_set listening(const wire::tcp_request& tcp) {
    wire::listener_set listeners;
    listeners.open_tcp(rondo::detail::settings{{}}, tcp);
    return listeners;
  }

  [[nodiscard]] os::address address() const { return own.contact.addresses.back().at; }

  // Returns "connected", "encrypted", or the dialer's report.
  std::string dial(const wire::credentials& caller, const std::string& id = "id") {
    wire::dialer client{{.routes = {address()}, .acceptor = id, .key = {wire::purpose::tcp, 7, 99, 5}}, caller};
    const std::size_t before = authenticated.size();
    wire::connection made;
    wait_until([&] {
      acceptor.advance(authenticated);
      if (!made) made = client.advance();
      return made ? authenticated.size() > before : client.exhausted();
    });
    if (!made) return client.report();
    return made.socket.tls() != nullptr ? "encrypted" : "connected";
  }

  [[nodiscard]] wire::message_socket connect() const {
    wire::secure_socket socket{os::start_connecting(address()).socket};
    wait_until([&] { return os::is_ready(socket.descriptor(), POLLOUT); });
    return {std::move(socket), 1000};
  }

  std::string answer_to(wire::message_socket& client, const std::string& message) {
    client.send(message);
    std::optional<std::string> answer;
    wait_until([&] {
      acceptor.advance(authenticated);
      answer = client.receive();
      return answer || client.ended();
    });
    return answer.value_or("no answer");
  }

  wire::listener_set own;
  wire::acceptor acceptor{own.sockets, "id"};
  std::vector<wire::connection> authenticated;
};

void expect_only_members_get_through(acceptor_fixture& d, const std::string& success) {
  const auto expect_report = [](const std::string& report, std::string_view words) {
    expect(report.find(words) != std::string::npos, report);
  };
  expect_report(d.dial({.rank = 3, .shared_key = "guess"}), "it has another secret");
  expect_report(d.dial(member(), "other"), "another job or rank answers there");
  expect_report(d.dial({.rank = 3, .security = security_level::authenticated, .shared_key = "key"}),
                "its security is encrypted, and this rank's is authenticated");
  expect(d.authenticated.empty());
  expect_report(d.dial(member()), success);
  const wire::connection_key key = d.authenticated.at(0).key;
  expect(key.peer == 3 && key.id == 99 && key.generation == 5 && key.purpose == wire::purpose::tcp);
}

}  // namespace

TEST_CASE("only a client with the key, for this acceptor, gets through the handshake") {
  acceptor_fixture d;
  CHECK_NOTHROW(expect_only_members_get_through(d, "connected"));
}

TEST_CASE("from another host only TLS with the key gets through the handshake", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    hosts.join(0);
    acceptor_fixture d{{.other_hosts = true}};
    hosts.join(1);
    expect_only_members_get_through(d, "encrypted");

    wire::message_socket in_the_clear = d.connect();
    const std::string hello = hello_with("key", "nonce");
    d.answer_to(in_the_clear, proof_for(hello + d.answer_to(in_the_clear, hello)));
    expect(d.authenticated.size() == 1);
  });
}

TEST_CASE("a recorded handshake cannot be replayed") {
  acceptor_fixture d;
  const std::string hello = hello_with("key", "nonce");
  wire::message_socket first = d.connect();
  const std::string recorded = proof_for(hello + d.answer_to(first, hello));
  CHECK(d.answer_to(first, recorded).size() == 32);
  wire::message_socket second = d.connect();
  d.answer_to(second, hello);
  CHECK(d.answer_to(second, recorded).empty());
  CHECK(d.authenticated.size() == 1);
}

TEST_CASE("acceptors that share a listener get each other's connections, once they are ready") {
  acceptor_fixture d;
  wire::acceptor joining{d.own.sockets, "second"};
  wire::dialer client{{.routes = {d.address()}, .acceptor = "second"}, member()};
  const auto advance_until = [&](const std::function<bool()>& holds) {
    wait_until([&] {
      d.acceptor.advance(d.authenticated);
      return holds();
    });
  };
  advance_until([&] { return client.advance() || client.report().ends_with("still joining"); });
  CHECK(!client.exhausted());
  joining.open({.shared_key = "key"});
  advance_until([&] { return static_cast<bool>(client.advance()); });
  std::vector<wire::connection> of_second;
  joining.advance(of_second);
  CHECK((of_second.size() == 1 && d.authenticated.empty()));
}

TEST_CASE("strangers cost a handful of descriptors and keep no rank out") {
  acceptor_fixture d{{.loopback = true}};
  const std::ptrdiff_t before = entries_in("/proc/self/fd");
  std::vector<wire::message_socket> outsiders;
  for (std::size_t i = 0; i < 200; ++i) {
    const std::array<std::string_view, 4> noise{"", "a", "GET / HTTP/1.1\r\n\r\n", {"\2\0\0\0\xff\xff", 6}};
    os::send_some(outsiders.emplace_back(d.connect()).socket.descriptor(), noise.at(i % 4).data(),
                  noise.at(i % 4).size());
    d.acceptor.advance(d.authenticated);
  }
  CHECK(entries_in("/proc/self/fd") - before - 200 <= 4);
  CHECK(d.dial(member()) == "connected");
}

TEST_CASE("a rank's handshake survives a flood of silent, forged and replayed hellos") {
  acceptor_fixture d{{.loopback = GENERATE(false, true)}};
  const std::string hello = hello_with("key", "fresh");
  wire::message_socket rank = d.connect();
  const std::string challenge = d.answer_to(rank, hello);
  std::vector<wire::message_socket> outsiders;
  for (int i = 0; i < 300; ++i) {
    outsiders.push_back(d.connect());
    if (i % 3 != 0) outsiders.back().send(i % 3 == 1 ? hello_with("guess", text(i)) : hello);
    d.acceptor.advance(d.authenticated);
  }
  d.answer_to(rank, proof_for(hello + challenge));
  CHECK(d.authenticated.size() == 1);
}

TEST_CASE("strangers get none of a process's last descriptors", "[processes]") {
  require_all(run_job(as::processes, 1, [](const rondo::job& /*job*/) {
    acceptor_fixture d{{.loopback = true}};
    std::vector<wire::message_socket> callers(41);
    for (wire::message_socket& one : callers) one = d.connect();
    for (std::size_t i = 0; i < 40; ++i) os::send_some(callers[i].socket.descriptor(), "a", 1);
    const std::ptrdiff_t before = entries_in("/proc/self/fd");
    const rlimit few{static_cast<rlim_t>(before + 4), static_cast<rlim_t>(before + 4)};
    expect(::setrlimit(RLIMIT_NOFILE, &few) == 0);
    for (int turn = 0; turn < 4; ++turn) d.acceptor.advance(d.authenticated);
    expect(entries_in("/proc/self/fd") == before);
    const std::string hello = hello_with("key", "nonce");
    d.answer_to(callers.back(), proof_for(hello + d.answer_to(callers.back(), hello)));
    expect(d.authenticated.size() == 1);
  }));
}

}  // namespace test
