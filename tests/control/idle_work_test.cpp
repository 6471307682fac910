// How the control plane's own work grows with the job.
#include <rondo/control/agreement/vote_pacer.hpp>
#include <rondo/control/net/control_link.hpp>

#include "support/ranks.hpp"

namespace test {

namespace library = rondo::detail;

TEST_CASE("votes that come one by one are passed on in few messages, and none waits long") {
  const library::instant opened = library::clock::now();
  library::vote_pacer pacer{opened};
  int messages = 0;
  for (int vote = 1; vote <= 10'000; ++vote) {
    const library::instant now = opened + (vote * 100us);
    REQUIRE(pacer.due() <= now + std::min<library::interval>((now - opened) / 4, 50ms));
    REQUIRE((vote > 8 || pacer.due() <= now));
    if (now < pacer.due()) continue;
    pacer.note_sent(now);
    ++messages;
  }
  CHECK(messages < 60);
}

TEST_CASE("heartbeats slow down only where hundreds of ranks share a core, and stay well within the liveness time") {
  CHECK(library::link_timing(60s, 1).heartbeat == 500ms);
  CHECK(library::link_timing(60s, 125).heartbeat == 500ms);
  CHECK(library::link_timing(60s, 125).tick == 100ms);
  CHECK(library::link_timing(60s, 500).heartbeat == 2s);
  CHECK(library::link_timing(60s, 500).tick == 400ms);
  CHECK(library::link_timing(60s, 500).noticeable_silence == 6s);
  CHECK(library::link_timing(60s, 5000).heartbeat == 3750ms);
  CHECK(library::link_timing(1600ms, 5000).heartbeat == 100ms);
}

TEST_CASE("ranks share cores across containers of one machine, and not across machines") {
  const auto place_of = [](int rank) -> std::pair<const char*, const char*> {  // its network, and its affinity mask
    if (rank < 12) return {rank % 2 == 0 ? "first/1" : "first/2", rank < 9 ? "\x03" : "\x04"};
    return {"second/1", "\x01"};
  };
  std::vector<std::string> packed;
  for (int rank = 0; rank < 15; ++rank) {
    library::wire::peer_info info;
    info.rank = rank;
    info.contact.addresses.resize(1);
    std::tie(info.contact.network, info.affinity) = place_of(rank);
    packed.push_back(info.pack(15));
  }
  const library::wire::peer_table table{packed, 0, ""};
  CHECK(table.most_ranks_per_core() == 4);
  CHECK(table.contention_with(0).ranks() == 9);
  CHECK(table.contention_with(0).cores() == 2);
  CHECK(table.contention_with(14).ranks() == 3);
}

}  // namespace test
