// rondo-bench's results: nccl-tests' table on stdout, and the files of JSON and CSV.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flags.hpp"

namespace bench {

struct measurement {
  double microseconds = 0;               // the mean, or the median if calls are timed one by one
  std::optional<double> p99{};           // only if calls are timed one by one
  std::optional<std::uint64_t> wrong{};  // elements, over all ranks; nothing if unchecked
};

struct row {
  std::uint64_t bytes, count;
  std::string_view type, op;
  int root;
  std::array<measurement, 2> results;   // out of place, in place
  std::optional<measurement> baseline;  // out of place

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

class report {
 public:
  // Throws now if a file could not be written later.
  explicit report(results empty);

  void add(const row& measured);
  void finish(std::uint64_t wrong) const;

 private:
  void print_heading() const;
  void save(void (*write)(const std::string& path, const std::string& content)) const;

  results all_;
  std::chrono::steady_clock::time_point next_partial_;
};

}  // namespace bench
