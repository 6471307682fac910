// Joining through an allgather that the embedder already has. Cards go as hex digits, which pass any text channel.
#pragma once

#include <functional>
#include <rondo/launch/startup_wait.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

using allgather_function = std::function<std::vector<std::string>(std::string_view)>;

[[gnu::cold]] inline peer_info_exchange by_allgather(int rank, int size, allgather_function allgather) {
  return [=, allgather = std::move(allgather)](const settings& /*chosen*/, const std::string& card) {
    std::vector<std::string> cards = allgather(hex(card));
    if (std::ssize(cards) != size)
      fail(errc::bootstrap, "the allgather function returned ", cards.size(), " strings for a job of ", size, " ranks");
    for (std::string& each : cards) each = from_hex(each);
    if (cards[static_cast<std::size_t>(rank)] != card || std::ranges::find(cards, "") != cards.end())
      fail(errc::bootstrap, "the allgather function must return every rank's string unchanged, in rank order");
    return cards;
  };
}

}  // namespace rondo::detail
