// Which hosts are to blame for the slow links.
#pragma once

#include <cstddef>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

namespace doctor {

// Returns the hosts that send slowly, or receive slowly, on nine in ten of their links. A link counts only if its other
// end has a fast link to some host. If that names every host, the fault lies in the network, and none is returned.
inline std::set<std::size_t> slow_hosts(const nlohmann::ordered_json& links) {
  std::set<std::size_t> hosts;
  std::set<std::size_t> found;
  for (const auto& [end, other] : {std::pair{"from", "to"}, std::pair{"to", "from"}}) {
    std::set<std::size_t> healthy_ends;
    for (const auto& link : links) {
      hosts.insert(link[end].get<std::size_t>());
      if (link["slow"] == false) healthy_ends.insert(link[other].get<std::size_t>());
    }
    std::map<std::size_t, int> timed;
    std::map<std::size_t, int> slow;
    for (const auto& link : links) {
      if (!healthy_ends.contains(link[other])) continue;
      ++timed[link[end]];
      if (link["slow"] == true) ++slow[link[end]];
    }
    for (const auto& [host, count] : slow)
      if (count > 1 && 10 * count >= 9 * timed[host]) found.insert(host);
  }
  if (found == hosts) found.clear();
  return found;
}

}  // namespace doctor
