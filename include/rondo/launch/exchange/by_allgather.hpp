// The start-up exchange through an allgather that the application supplies. Each rank's peer info (its addresses and
// settings) travels as hex digits, so a function that handles only text will do.
#pragma once

#include <functional>
#include <rondo/api/entry_points.hpp>
#include <rondo/launch/startup_wait.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

[[gnu::cold]] inline peer_info_exchange by_allgather(int rank, int size, allgather_function allgather) {
  return [=, allgather = std::move(allgather)](const settings& config, const std::string& peer_info) {
    std::vector<std::string> peer_infos = allgather(hex(peer_info));
    if (std::ssize(peer_infos) != size)
      fail(errc::bootstrap, "the allgather function returned ", peer_infos.size(), " strings for a job of ", size,
           " ranks");
    for (std::string& each : peer_infos) each = from_hex(each);
    if (peer_infos[static_cast<std::size_t>(rank)] != peer_info ||
        std::ranges::find(peer_infos, "") != peer_infos.end())
      fail(errc::bootstrap, "the allgather function must return every rank's string unchanged, in rank order");
    // The function may well send over the network in the clear. A job that encrypts nothing trusts it all the same.
    const bool trusted = config.security != security_level::encrypted;
    return exchange_result{peer_infos, trusted ? key_from_private(peer_infos) : ""};
  };
}

}  // namespace rondo::detail
