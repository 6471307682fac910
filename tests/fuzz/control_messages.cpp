// A libFuzzer target for what a control thread hears from its neighbours. It may refuse any of it with a rondo::error,
// and the ranks that it blames must exist.
#include <rondo/control/control_state.hpp>

#include "input.hpp"

namespace {

using namespace rondo::detail;
using fuzz::require;

constexpr int ranks = 4;

// Nobody has an address that can be used, so nothing is ever dialed.
wire::peer_table make_peer_table() {
  std::vector<std::string> infos(ranks);
  for (int rank = 0; std::string & packed : infos) {
    wire::peer_info mine;
    mine.rank = rank;
    mine.contact = {.network = text(rank++), .addresses = {{}}};
    mine.liveness = 1s;
    packed = mine.pack(ranks);
  }
  return {infos, 0, "key"};
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const wire::peer_table peers = make_peer_table();
  comm_state whole{&peers, comm_state::whole_job, {0, 1, 2, 3}, 0};
  const auto part = std::make_shared<comm_state>(&peers, 1, std::vector{2, 0}, 1);
  control_state here{peers, wire::acceptor{{}, ""}, 1s};
  wire::page_pool pages;
  std::array<wire::resumable_stream, 2> neighbours{{{pages, false}, {pages, false}}};
  for (std::size_t hop = 0; hop < neighbours.size(); ++hop) {
    auto [near, far] = fuzz::socket_pair();
    here.links.adopt({here.links.first_connection(hop), wire::secure_socket{std::move(near)}});
    neighbours.at(hop).attach({{}, wire::secure_socket{std::move(far)}});
  }
  here.registry.add_comm(whole);
  part->calls.begin(words_of({.kind = collective::broadcast}), {}, 0);
  part->calls.end();

  try {
    for (fuzz::input in{data, size}; in;) {
      const unsigned how = in.byte();
      wire::resumable_stream& line = neighbours.at(how >> 7);
      const auto send = [&](std::string_view message) { line.write_copy(wire::framed(message)); };
      const bool has_part = here.registry.find(part->id) != nullptr;
      switch (how % 16) {
        case 0: send(in.piece()); break;
        case 1: line.abandon(); break;
        case 2: whole.calls.begin(words_of({.kind = collective::barrier}), {}, 0); break;
        case 3: whole.calls.end(); break;
        case 4: has_part ? here.registry.remove_comm(part) : here.registry.add_comm(*part); break;
        case 5: here.agreements.open(whole, 0).state.vote(1, false); break;
        case 6:
          std::ignore = here.registry.find(whole.id)->query_stragglers(whole.calls.made(), 1s).report(whole, 1s);
          break;
        case 7:  // a status query or its reports, whose asker and number are likely to meet again
          send(wire::pack(4, "",
                          wire::pack(topic::status, how / 16 % 2, in.byte() % 5, in.byte() % 3).append(in.piece()), 0));
          break;
        default:  // in a good envelope, which for gossip ends with its scope
          send(wire::pack(4 + (how % 3), text(how), in.piece(), how / 16) +
               wire::pack_list(how % 16 < 14 ? std::vector<int>{} : std::vector{0, 2}));
      }
      here.advance(how / 16 % 8 == 7 ? 2s : 0s);
      std::ignore = here.registry.final_calls.take_mismatch();
      for (wire::message_reader replies{wire::max_message_bytes}; replies.receive(line);) {
      }
    }
  } catch (const rondo::error& refusal) {
    require(refusal.code() == rondo::errc::transport);
  }
  here.registry.commit_failure();
  for (const comm_state* g : {&whole, part.get()})
    if (g->health.failed())
      for (const int rank : g->health.failure().cause.ranks()) require(rank >= 0 && rank < g->size);
  return 0;
}
