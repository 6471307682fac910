// Checks the agreement for the properties that tests/model/agreement.pml proves of its model, on more ranks than spin
// can search.
#include <deque>
#include <random>
#include <rondo/control/agreement/agreement.hpp>

#include "support/catch.hpp"

namespace test {

TEST_CASE("whatever is suspected and however marks are delayed, those who stay decide on one view") {
  using rondo::detail::agreement;
  int decisions = 0;
  for (unsigned seed = 0; seed < 400; ++seed) {
    INFO("seed " << seed);
    std::mt19937 random{seed};
    const std::size_t size = 2 + (random() % 6);
    std::vector<agreement> ranks;
    ranks.reserve(size);
    for (std::size_t rank = 0; rank < size; ++rank) ranks.emplace_back(size, rank);
    std::vector<std::deque<std::string>> links(size * size);
    const std::size_t suspicion_period = 20 + (random() % 500);  // in steps, on average
    for (int step = 0; step < 1500; ++step) {
      const std::size_t me = random() % size;
      const std::size_t other = (me + 1 + (random() % (size - 1))) % size;
      std::deque<std::string>& link = links[(other * size) + me];
      if (random() % 16 == 0) ranks[me].vote(100 + me, false);
      if (random() % suspicion_period == 0) ranks[me].exclude(static_cast<int>(other), agreement::silent);
      if (link.size() < 2) link.push_back(ranks[other].pack());
      if (random() % 4 == 0) continue;
      rondo::detail::wire::reader in{link.front()};
      ranks[me].receive(static_cast<int>(other), in);
      link.pop_front();
    }
    std::vector<int> least;
    for (const agreement& c : ranks)
      if (const auto view = c.with(0, agreement::excluded);
          c.decided() && (least.empty() || view.size() < least.size()))
        least = view;
    decisions += least.empty() ? 0 : 1;
    for (int rank = 0; const agreement& c : ranks) {
      const std::vector<int> view = c.with(0, agreement::excluded);
      const bool stays = std::ranges::count(least, rank++) != 0;
      if (!c.decided()) continue;
      REQUIRE((2 * view.size() > size && c.finished() == 100U + static_cast<unsigned>(view[0])));
      REQUIRE((stays ? view == least : std::ranges::includes(view, least)));
    }
  }
  CHECK(decisions > 200);
}

}  // namespace test
