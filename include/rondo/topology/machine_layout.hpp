// A machine's topology as plain data, and the search for the NIC and GPU that are nearest to a set of processors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <rondo/core/locality.hpp>
#include <span>
#include <string>
#include <vector>

namespace rondo {

enum class machine_level : std::uint8_t { hardware_thread, core, l3, numa_node, package };

namespace detail {

struct machine_layout {
  using processors = std::vector<int>;  // the kernel's numbers, with neighbours side by side

  struct part {
    machine_level level;
    int number;
    processors members;
  };

  struct device {
    std::string name;
    float link_speed = 0;
    std::vector<processors> ancestors;  // the processors of each enclosing object, from the nearest to the machine
  };

  std::vector<part> parts;
  std::vector<device> nics, gpus;

  // The locality of the processors `own`. Unless `interfaces` is null, only the NICs that it names are considered.
  [[nodiscard]] locality locate(std::span<const int> own, const std::vector<std::string>* interfaces) const {
    std::vector<device> usable = nics;
    if (interfaces != nullptr)
      std::erase_if(usable, [&](const device& d) { return std::ranges::count(*interfaces, d.name) == 0; });
    // Drop the slow NICs first: a fast one on another package is better than a management port on this one.
    const float fastest = usable.empty() ? 0 : std::ranges::max(usable, {}, &device::link_speed).link_speed;
    std::erase_if(usable, [&](const device& d) { return d.link_speed < fastest / 2; });
    return {.package = holder(machine_level::package, own),
            .numa_node = holder(machine_level::numa_node, own),
            .l3 = holder(machine_level::l3, own),
            .nic = nearest(usable, own),
            .gpu = nearest(gpus, own)};
  }

 private:
  // The number of the part at this level that contains all of `own`, or -1 if none does.
  [[nodiscard]] int holder(machine_level level, std::span<const int> own) const {
    for (const part& p : parts) {
      const auto holds = [&](int processor) { return std::ranges::count(p.members, processor) != 0; };
      if (p.level == level && !own.empty() && std::ranges::all_of(own, holds)) return p.number;
    }
    return -1;
  }

  // The name of the nearest device, or "". Devices that are equally near are spread evenly over the processors that
  // share them.
  static std::string nearest(const std::vector<device>& all, std::span<const int> own) {
    std::vector<const device*> best;
    const processors* shared = nullptr;
    for (const device& d : all)
      for (const processors& neighbours : d.ancestors) {
        if (std::ranges::find_first_of(neighbours, own) == neighbours.end()) continue;
        if (shared == nullptr || neighbours.size() < shared->size()) {
          shared = &neighbours;
          best.clear();
        }
        if (neighbours == *shared) best.push_back(&d);
        break;
      }
    if (shared == nullptr) return "";
    const auto place = static_cast<std::size_t>(std::ranges::find_first_of(*shared, own) - shared->begin());
    return best[place * best.size() / shared->size()]->name;
  }
};

}  // namespace detail
}  // namespace rondo
