// What rondo-bench has measured.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flags.hpp"

namespace bench {

// The least, the mean and the most of the ranks' mean times, in microseconds.
struct spread {
  double min = 0, mean = 0, max = 0;
};

// The computation alone, and together with the call, in microseconds.
struct overlap_times {
  double compute, overall;
  double percent;  // of the call's own time that the computation hides
};

struct measurement {
  double microseconds = 0;               // the mean, or the median if calls are timed one by one
  std::optional<double> p99{};           // only if calls are timed one by one
  std::optional<std::uint64_t> wrong{};  // elements, over all ranks; nothing if unchecked
  spread over_ranks{};
  std::optional<overlap_times> overlap{};
};

struct row {
  std::uint64_t bytes, count;
  std::string_view type, op;
  int root;
  std::array<std::optional<measurement>, 2> results;  // out of place, in place; OSU's table has only one of them
  std::optional<measurement> baseline;                // out of place

  // In GB/s.
  [[nodiscard]] double bandwidth(const measurement& m) const {
    return m.microseconds > 0 ? static_cast<double>(bytes) / m.microseconds / 1000 : 0;
  }
};

struct results {
  flags config;
  int ranks;
  std::string description;
  std::string baseline;  // "NCCL", "RCCL" or empty
  std::vector<row> rows{};

  [[nodiscard]] double bus_bandwidth(const row& r, const measurement& m) const {
    return r.bandwidth(m) * config.collective->bus_factor(ranks);
  }
};

}  // namespace bench
