// A machine as plain data, and which of its devices some processors should use.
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
    std::vector<processors> surroundings;  // what it hangs from, and what holds that, out to the whole machine
  };

  std::vector<part> parts;
  std::vector<device> nics, gpus;

  // With `interfaces`, only a NIC that is among them.
  [[nodiscard]] locality locate(std::span<const int> mine, const std::vector<std::string>* interfaces) const {
    std::vector<device> usable = nics;
    if (interfaces != nullptr)
      std::erase_if(usable, [&](const device& d) { return std::ranges::count(*interfaces, d.name) == 0; });
    // A fast NIC on the other package beats the management port next door.
    const float fastest = usable.empty() ? 0 : std::ranges::max(usable, {}, &device::link_speed).link_speed;
    std::erase_if(usable, [&](const device& d) { return d.link_speed < fastest / 2; });
    return {.package = holder(machine_level::package, mine),
            .numa_node = holder(machine_level::numa_node, mine),
            .l3 = holder(machine_level::l3, mine),
            .nic = nearest(usable, mine),
            .gpu = nearest(gpus, mine)};
  }

 private:
  [[nodiscard]] int holder(machine_level level, std::span<const int> mine) const {
    for (const part& p : parts) {
      const auto holds = [&](int processor) { return std::ranges::count(p.members, processor) != 0; };
      if (p.level == level && !mine.empty() && std::ranges::all_of(mine, holds)) return p.number;
    }
    return -1;
  }

  // Devices that are equally near are dealt out evenly to the processors around them.
  static std::string nearest(const std::vector<device>& all, std::span<const int> mine) {
    std::vector<const device*> best;
    const processors* shared = nullptr;
    for (const device& d : all)
      for (const processors& around : d.surroundings) {
        if (std::ranges::find_first_of(around, mine) == around.end()) continue;
        if (shared == nullptr || around.size() < shared->size()) {
          shared = &around;
          best.clear();
        }
        if (around == *shared) best.push_back(&d);
        break;
      }
    if (shared == nullptr) return "";
    const auto place = static_cast<std::size_t>(std::ranges::find_first_of(*shared, mine) - shared->begin());
    return best[place * best.size() / shared->size()]->name;
  }
};

}  // namespace detail
}  // namespace rondo
