// A libFuzzer target for unauthenticated input: either side of the handshake, and the ranks' peer information. A peer
// without the key must neither get in nor cause an exception, and a rank must still get through afterwards.
#include <rondo/wire/connect/acceptor.hpp>
#include <rondo/wire/connect/dialer.hpp>
#include <rondo/wire/connect/listener_set.hpp>
#include <rondo/wire/peer_table.hpp>

#include "input.hpp"

namespace {

using namespace rondo::detail;
using fuzz::require;

wire::credentials member(int rank) { return {.rank = rank, .shared_key = "key"}; }

wire::dialer dialer_to(const wire::listener_set& own) {
  return {{.routes = {own.contact.unix_name()}, .acceptor = "j", .key = {wire::purpose::tcp, 1}}, member(0)};
}

void send_input(fuzz::input& in, os::descriptor& socket, unsigned how) {
  const std::string_view words = in.piece();
  const std::string length{static_cast<char>(words.size()), 0, 0, 0};
  const std::string bytes = text(how % 4 == 0 ? "" : length, words);
  if (how % 16 == 15) {
    socket = {};
  } else {
    os::send_some(socket, bytes.data(), bytes.size());
  }
}

// A client that speaks TLS well, with any identity and another key.
void present_identity(fuzz::input& in, const wire::listener_set& own, const std::function<void()>& let_acceptor_run) {
  wire::secure_socket client{os::start_connecting(own.contact.unix_name()).socket};
  const std::string head = in.byte() % 2 == 0 ? wire::pack(wire::magic, rondo::wire_version, "j") : "";
  client.start_tls(text(head, in.piece()).substr(0, 120), "another key");
  for (int turn = 0; turn < 2; ++turn) {
    require(client.tls()->connect() != 1);
    client.flush();
    let_acceptor_run();
  }
}

void dial_without_key(fuzz::input& in) {
  const wire::listener_set own;
  wire::acceptor acceptor{own.sockets, "j"};
  acceptor.open(member(1));
  std::vector<wire::connection> authenticated;
  const auto let_acceptor_run = [&] {
    acceptor.advance(authenticated);
    require(authenticated.empty());
  };
  std::array<os::descriptor, 2> outsiders;
  for (int clients = 0; in && clients < 32; ++clients) {
    const unsigned how = in.byte();
    os::descriptor& one = outsiders.at(how >> 7);
    if (!one) one = os::start_connecting(own.contact.unix_name()).socket;
    if (how % 16 == 14) {
      present_identity(in, own, let_acceptor_run);
    } else {
      send_input(in, one, how);
    }
    let_acceptor_run();
  }
  wire::dialer client = dialer_to(own);
  for (int turn = 0; turn < 8 && !client.advance(); ++turn) acceptor.advance(authenticated);
  require(authenticated.size() == 1);
}

void accept_without_key(fuzz::input& in) {
  const wire::listener_set own;
  wire::dialer client = dialer_to(own);
  require(!client.advance());
  for (os::descriptor socket = os::accept(own.sockets[0]->socket); in; require(!client.advance()))
    send_input(in, socket, in.byte());
  require(!client.report().empty());
}

void parse_peer_infos(fuzz::input& in) {
  std::vector<std::string> infos{std::string{in.piece()}};
  while (in) infos.emplace_back(in.piece());
  try {
    const wire::peer_table ranks{infos, 0, "key"};
    for (int rank = 0; rank < ranks.size(); ++rank) {
      const wire::contact_info& contact = ranks[rank].contact;
      for (const os::address& a : wire::routes_to(contact, "", {}))
        require(!a.to_string().empty() && wire::further_routes(contact, a, {}).size() < contact.addresses.size());
      if (ranks.self().pair_key) ranks.self().pair_key(rank);
    }
  } catch (const rondo::error& refusal) {
    require(!refusal.message().empty());
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz::input in{data, size};
  constexpr std::array parts{dial_without_key, accept_without_key, parse_peer_infos};
  parts.at(in.byte() % parts.size())(in);
  return 0;
}
