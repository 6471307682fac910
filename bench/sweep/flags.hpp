// rondo-bench's command line, which follows nccl-tests.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "collectives.hpp"

namespace bench {

enum class averaging : std::uint8_t { rank_zero, mean, min, max };

struct flags {
  const collective_kind* collective = nullptr;
  std::uint64_t first_bytes = 8, last_bytes = 32 << 20;
  std::uint64_t factor = 2;  // 1 if sizes go up by `step_bytes`
  std::uint64_t step_bytes = 1 << 20;
  int iterations = 20, warm_ups = 5, calls_per_iteration = 1, checks = 1;
  std::string type = "float", op = "sum";
  std::optional<int> root = 0;  // nothing for each in turn
  averaging average = averaging::mean;
  bool barrier_between = false, allocated = false, on_gpu = false;
  int threads = 1;
  int timeout_seconds = 0;
  std::string json_path;

  // The size after `bytes`, which is past `last_bytes` when the sweep is over.
  [[nodiscard]] std::uint64_t next(std::uint64_t bytes) const {
    return factor == 1 ? bytes + step_bytes : bytes == 0 ? 1 : bytes * factor;
  }
};

// Nothing if the arguments only asked for information. Throws std::invalid_argument.
std::optional<flags> parse_flags(int argc, char** argv);

}  // namespace bench
