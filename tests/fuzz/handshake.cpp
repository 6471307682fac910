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
using state = wire::dialer::state;

wire::credentials member(int rank) { return {.job = "j", .key = "key", .rank = rank}; }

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

void dial_without_key(fuzz::input& in) {
  wire::listener_set own;
  wire::acceptor acceptor{std::move(own.sockets), member(1)};
  std::vector<wire::connection> authenticated;
  std::array<os::descriptor, 2> outsiders;
  while (in) {
    const unsigned how = in.byte();
    os::descriptor& one = outsiders.at(how >> 7);
    if (!one) one = os::start_connecting(own.contact.addresses[0]).socket;
    send_input(in, one, how);
    acceptor.advance(authenticated);
    require(authenticated.empty());
  }
  wire::dialer client{own.contact.addresses, member(0), {.purpose = wire::purpose::tcp, .peer = 1}};
  for (int turn = 0; turn < 8 && client.advance() == state::trying; ++turn) acceptor.advance(authenticated);
  require(authenticated.size() == 1);
}

void accept_without_key(fuzz::input& in) {
  const wire::listener_set own;
  wire::dialer client{own.contact.addresses, member(0), {.purpose = wire::purpose::tcp, .peer = 1}};
  state now = client.advance();
  for (os::descriptor socket = os::accept(own.sockets[0]); in && now == state::trying; now = client.advance())
    send_input(in, socket, in.byte());
  require(now != state::connected && !client.report().empty());
}

void parse_peer_infos(fuzz::input& in) {
  std::vector<std::string> infos{std::string{in.piece()}};
  while (in) infos.emplace_back(in.piece());
  try {
    const wire::peer_table ranks{infos, 0, "key"};
    for (int rank = 0; rank < ranks.size(); ++rank)
      for (const os::address& a : wire::routes_to(ranks[rank].contact, "", {})) require(!a.to_string().empty());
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
