#include "cores.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>

#include "posix.hpp"

#if __has_include(<hwloc.h>)
#include <rondo/hwloc.hpp>
#endif

namespace launcher {
namespace {

using processor_mask = std::array<cpu_set_t, 8>;  // a single cpu_set_t holds only 1,024 processors

// The first number in one of a processor's topology files in sysfs.
int topology_of(int processor, const std::string& file, int otherwise) {
  int value = 0;
  std::ifstream in{"/sys/devices/system/cpu/cpu" + std::to_string(processor) + "/topology/" + file};
  return in >> value ? value : otherwise;
}

// The hardware threads that this process may use, grouped by core. The cores are in package order, so that consecutive
// ranks end up close to each other.
std::vector<processors> allowed_cores() {
  processor_mask allowed{};
  check(::sched_getaffinity(0, sizeof allowed, allowed.data()), "read the processor mask");
  std::map<std::pair<int, int>, processors> by_place;
  for (std::size_t i = 0; i < 8 * sizeof allowed; ++i) {
    const auto processor = static_cast<int>(i);
    if (CPU_ISSET_S(i, sizeof allowed, allowed.data()))
      by_place[{topology_of(processor, "physical_package_id", 0),
                topology_of(processor, "thread_siblings_list", processor)}]
          .push_back(processor);
  }
  std::vector<processors> cores;
  cores.reserve(by_place.size());
  for (const auto& [place, threads] : by_place) cores.push_back(threads);
  return cores;
}

std::vector<processors> allowed_domains([[maybe_unused]] binding how) {
#if __has_include(<hwloc.h>)
  using enum rondo::machine_level;
  processors allowed;
  for (const processors& threads : allowed_cores()) allowed.insert(allowed.end(), threads.begin(), threads.end());
  std::vector<processors> domains = rondo::machine{}.parts(how == binding::l3     ? l3
                                                           : how == binding::numa ? numa_node
                                                                                  : package);
  for (processors& domain : domains)
    std::erase_if(domain, [&](int processor) { return std::ranges::count(allowed, processor) == 0; });
  std::erase(domains, processors{});
  if (domains.empty()) throw std::invalid_argument{"hwloc finds nothing of that kind to --bind-to on this machine"};
  return domains;
#else
  throw std::invalid_argument{"--bind-to l3, numa and package need a build with hwloc (Debian: libhwloc-dev)"};
#endif
}

std::vector<processors> share_cores(std::size_t rank_count) {
  std::vector<processors> units = allowed_cores();
  if (units.size() < rank_count)
    for (const processors& core : std::exchange(units, {}))
      for (const int thread : core) units.push_back({thread});
  if (units.size() < rank_count) return {};
  const std::size_t each = units.size() / rank_count;
  std::vector<processors> shares(rank_count);
  for (std::size_t i = 0; i < each * rank_count; ++i)
    shares[i / each].insert(shares[i / each].end(), units[i].begin(), units[i].end());
  return shares;
}

}  // namespace

std::vector<processors> share_processors(int ranks, binding how) {
  const auto rank_count = static_cast<std::size_t>(ranks);
  if (how == binding::none) return {};
  if (how == binding::core) return share_cores(rank_count);
  std::vector<processors> shares;
  if (how == binding::hwthread) {
    shares = share_cores(rank_count);
    if (shares.empty()) throw std::invalid_argument{"--bind-to hwthread needs a hardware thread for each rank"};
    for (processors& share : shares) share.resize(1);
  } else {
    const std::vector<processors> domains = allowed_domains(how);
    for (std::size_t rank = 0; rank < rank_count; ++rank) shares.push_back(domains[rank * domains.size() / rank_count]);
  }
  return shares;
}

void bind_to(const processors& allowed) {
  processor_mask mask{};
  for (const int processor : allowed) CPU_SET_S(static_cast<std::size_t>(processor), sizeof mask, mask.data());
  check(::sched_setaffinity(0, sizeof mask, mask.data()), "bind a rank to its cores");
}

std::string as_ranges(processors list) {
  std::ranges::sort(list);
  std::string text;
  for (std::size_t first = 0; first < list.size();) {
    std::size_t last = first;
    while (last + 1 < list.size() && list[last + 1] == list[last] + 1) ++last;
    text.append(text.empty() ? "" : ",").append(std::to_string(list[first]));
    if (last != first) text.append("-").append(std::to_string(list[last]));
    first = last + 1;
  }
  return text;
}

}  // namespace launcher
