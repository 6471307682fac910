// Dividing this process's processors among the ranks.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace launcher {

using processors = std::vector<int>;

enum class binding : std::uint8_t { hwthread, core, l3, numa, package, none };

// Each rank's processors, or nothing if the ranks are to stay unbound. Throws std::invalid_argument.
//
//   core                 equal shares of whole cores, so that a rank's own threads have room; failing that, of hardware
//                        threads; failing that, nothing
//   hwthread             the first hardware thread of such a share
//   l3, numa, package    one whole L3 cache, NUMA node or package, which consecutive ranks share
std::vector<processors> share_processors(int ranks, binding how);

void bind_to(const processors& allowed);

// In the kernel's notation, such as 0-3,8.
std::string as_ranges(processors list);

}  // namespace launcher
