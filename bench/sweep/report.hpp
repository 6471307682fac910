// Reports the results as they come: a table on stdout, and the files of JSON and CSV.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "results.hpp"

namespace bench {

class report {
 public:
  // Throws now if a file could not be written later.
  explicit report(results empty);

  void add(const row& measured);
  void finish(std::uint64_t wrong) const;

 private:
  void save(void (*write)(const std::string& path, const std::string& content)) const;

  results all_;
  std::chrono::steady_clock::time_point next_partial_;
};

}  // namespace bench
