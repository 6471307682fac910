// The hash functions, the codec, and the connection handshake.
#include <sys/resource.h>

#include <rondo/os/socket.hpp>
#include <rondo/wire/acceptor.hpp>
#include <rondo/wire/codec.hpp>
#include <rondo/wire/dialer.hpp>
#include <rondo/wire/hmac.hpp>
#include <rondo/wire/listener_set.hpp>

#include "support/ranks.hpp"

namespace test {
namespace {

namespace wire = rondo::detail::wire;
namespace os = rondo::detail::os;
using rondo::detail::hex;

std::string hello_with(const std::string& key, std::string_view nonce) {
  const std::string hello = wire::pack(wire::magic, rondo::wire_version, "job", 7, 3, wire::purpose::tcp, 0, nonce);
  return hello + wire::pack(wire::handshake_mac({.job = "job", .key = key}, "hello", hello));
}

// An acceptor on a Unix socket, and its clients, all driven by one thread.
struct acceptor_fixture {
  wire::dialer::state dial(const wire::credentials& caller, int callee = 7) {
    wire::dialer client{own.contact.addresses, caller, {.purpose = wire::purpose::tcp, .peer = callee, .id = 99}};
    auto state = wire::dialer::state::trying;
    wait_until([&] {
      acceptor.advance(authenticated);
      state = client.advance();
      return state != wire::dialer::state::trying;
    });
    return state;
  }

  wire::message_socket connect() { return {os::start_connecting(own.contact.addresses[0]).socket, 1000}; }

  std::string answer_to(wire::message_socket& client, const std::string& message) {
    client.send(message);
    acceptor.advance(authenticated);
    return client.receive().value_or("no answer");
  }

  wire::listener_set own;
  wire::credentials member{.job = "job", .key = "key", .rank = 3};
  wire::acceptor acceptor{std::move(own.sockets), {.job = "job", .key = "key", .rank = 7}};
  std::vector<wire::connection> authenticated;
};

}  // namespace

TEST_CASE("SHA-256 and HMAC match the vectors of FIPS 180 and RFC 4231") {
  CHECK(hex(wire::sha256("")) == "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  CHECK(hex(wire::sha256("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq")) ==
        "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
  CHECK(hex(wire::sha256("abc")) == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  CHECK(hex(wire::sha256(std::string(1'000'000, 'a'))) ==
        "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");

  const auto mac = [](const std::string& key, const std::string& data) { return hex(wire::hmac(key, data)); };
  const std::string long_key(131, '\xaa');
  CHECK(mac(std::string(20, '\x0b'), "Hi There") == "b0344c61d8db38535ca8afceaf0bf12b881dc200c9833da726e9376c2e32cff7");
  CHECK(mac("Jefe", "what do ya want for nothing?") ==
        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
  CHECK(mac(std::string(20, '\xaa'), std::string(50, '\xdd')) ==
        "773ea91e36800e46854db8ebd09181a72959098b3ef8c122d9635514ced565fe");
  CHECK(mac(rondo::detail::from_hex("0102030405060708090a0b0c0d0e0f10111213141516171819"), std::string(50, '\xcd')) ==
        "82558a389a443c0ea4cc819899f2083a85f0faa3e578f8077a2e3ff46729665b");
  CHECK(mac(std::string(20, '\x0c'), "Test With Truncation").substr(0, 32) == "a3b6167473100ee06e0c796c2955552b");
  CHECK(mac(long_key, "Test Using Larger Than Block-Size Key - Hash Key First") ==
        "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54");
  CHECK(mac(long_key,
            "This is a test using a larger than block-size key and a larger than block-size data. The key needs to be "
            "hashed before being used by the HMAC algorithm.") ==
        "9b09ffa71b942fcb27635fbcd5b0e944bfdc63644f0713938a7f51535c3a35e2");
}

TEST_CASE("the reader returns what was packed, and refuses every truncation and excess") {
  const std::string bytes = wire::pack(300, "text", ~std::uint64_t{0});
  const auto read = [](std::string_view packed) {
    wire::reader in{packed};
    return in.index(301) == 300 && in.view() == "text" && in.number() == ~std::uint64_t{0};
  };
  CHECK(read(bytes));
  for (std::size_t length = 0; length < bytes.size(); ++length)
    CHECK_THROWS_AS(read(bytes.substr(0, length)), rondo::error);
  CHECK_THROWS_AS(read(wire::pack(301)), rondo::error);
  CHECK_THROWS_AS(wire::reader{wire::pack(0)}.index(0), rondo::error);
  CHECK_THROWS_AS(wire::reader{wire::pack(1 << 30)}.strings(), rondo::error);
}

TEST_CASE("only a client with the key, for this job and rank, gets through the handshake") {
  acceptor_fixture d;
  CHECK(d.dial({.job = "job", .key = "guess", .rank = 3}) == wire::dialer::state::wrong_secret);
  CHECK(d.dial({.job = "other", .key = "key", .rank = 3}) == wire::dialer::state::nobody_there);
  CHECK(d.dial(d.member, 8) == wire::dialer::state::nobody_there);
  CHECK(d.authenticated.empty());
  REQUIRE(d.dial(d.member) == wire::dialer::state::connected);
  CHECK((d.authenticated.at(0).key.peer == 3 && d.authenticated[0].key.id == 99 &&
         d.authenticated[0].key.purpose == wire::purpose::tcp));
}

TEST_CASE("a recorded handshake cannot be replayed") {
  acceptor_fixture d;
  const std::string hello = hello_with("key", "nonce");
  wire::message_socket first = d.connect();
  const std::string recorded = wire::handshake_mac(d.member, "dialer", hello + d.answer_to(first, hello));
  CHECK(d.answer_to(first, recorded).size() == 32);
  wire::message_socket second = d.connect();
  d.answer_to(second, hello);
  CHECK(d.answer_to(second, recorded).empty());
  CHECK(d.authenticated.size() == 1);
}

TEST_CASE("unauthenticated clients cost a bounded number of descriptors and keep no rank out") {
  acceptor_fixture d;
  const std::ptrdiff_t before = entries_in("/proc/self/fd");
  std::vector<os::descriptor> outsiders;
  for (int i = 0; i < 200; ++i) {
    const std::array<std::string_view, 4> noise{"", "abc", "GET / HTTP/1.1\r\n\r\n", {"\2\0\0\0\xff\xff", 6}};
    const std::string_view bytes = noise.at(i < 100 ? static_cast<std::size_t>(i) % 4 : 0);
    os::send_some(outsiders.emplace_back(os::start_connecting(d.own.contact.addresses[0]).socket), bytes.data(),
                  bytes.size());
    d.acceptor.advance(d.authenticated);
  }
  CHECK(entries_in("/proc/self/fd") - before - 200 <= 64);
  CHECK(d.dial(d.member) == wire::dialer::state::connected);
  CHECK(d.authenticated.size() == 1);
}

TEST_CASE("a rank's handshake survives a flood of silent, forged and replayed hellos") {
  acceptor_fixture d;
  const std::string hello = hello_with("key", "fresh");
  wire::message_socket member = d.connect();
  const std::string challenge = d.answer_to(member, hello);
  std::vector<wire::message_socket> outsiders;
  for (int i = 0; i < 300; ++i) {
    outsiders.push_back(d.connect());
    if (i % 3 != 0) outsiders.back().send(i % 3 == 1 ? hello_with("guess", text(i)) : hello);
    d.acceptor.advance(d.authenticated);
  }
  d.answer_to(member, wire::handshake_mac(d.member, "dialer", hello + challenge));
  CHECK(d.authenticated.size() == 1);
}

TEST_CASE("unauthenticated clients that hold the last descriptors are dropped for a rank", "[processes]") {
  require_all(run_job(as::processes, 1, [](const rondo::job& /*job*/) {
    acceptor_fixture d;
    std::vector<wire::message_socket> callers(41);
    for (wire::message_socket& one : callers) one = d.connect();
    const auto most = static_cast<rlim_t>(entries_in("/proc/self/fd") + 4);
    const rlimit few{most, most};
    expect(::setrlimit(RLIMIT_NOFILE, &few) == 0);
    for (int turn = 0; turn < 4; ++turn) d.acceptor.advance(d.authenticated);
    const std::string hello = hello_with("key", "nonce");
    d.answer_to(callers.back(), wire::handshake_mac(d.member, "dialer", hello + d.answer_to(callers.back(), hello)));
    expect(d.authenticated.size() == 1);
  }));
}

}  // namespace test
