// rondo-bench's output: nccl-tests' table, and JSON.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "flags.hpp"

namespace bench {

struct measurement {
  double microseconds = 0;
  std::optional<std::uint64_t> wrong;  // elements, over all ranks; nothing if unchecked
};

struct row {
  std::uint64_t bytes, count;
  std::string_view type, op;
  int root;
  std::array<measurement, 2> results;  // out of place, in place
  std::optional<measurement> rival;    // out of place
};

class report {
 public:
  // Throws now if the JSON file could not be written later. `rival` names the library beside rondo, or is empty.
  report(flags chosen, int ranks, std::string description, std::string rival);

  void add(const row& measured);
  void finish(std::uint64_t wrong) const;

 private:
  [[nodiscard]] double bus_bandwidth(const row& r, const measurement& m) const;
  void write_json() const;

  flags chosen_;
  int ranks_;
  std::string description_, rival_;
  std::vector<row> rows_;
};

}  // namespace bench
