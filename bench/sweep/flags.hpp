// rondo-bench's command line, which follows nccl-tests.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <rondo/core/duration.hpp>
#include <string>
#include <vector>

#include "collectives.hpp"

namespace bench {

enum class averaging : std::uint8_t { rank_zero, mean, min, max };

inline const char* name_of(averaging how) {
  return std::array{"rank 0", "mean", "min", "max"}.at(static_cast<std::size_t>(how));
}

enum class timing : std::uint8_t { back_to_back, alone, fresh };

inline const char* name_of(timing mode) {
  return std::array{"back-to-back", "alone", "fresh"}.at(static_cast<std::size_t>(mode));
}

struct flags {
  const collective_kind* collective = nullptr;  // allreduce for `rondo-bench tune`
  bool tunes = false;
  timing mode = timing::back_to_back;
  std::string replay;                  // a model's name
  std::vector<std::size_t> gradients;  // the lengths of that model's tensors
  bool batched = false;
  std::uint64_t first_bytes = 8, last_bytes = 32 << 20;
  std::uint64_t factor = 2;  // 1 if sizes go up by `step_bytes`
  std::uint64_t step_bytes = 1 << 20;
  int iterations = 20, warm_ups = 5, calls_per_iteration = 1, checks = 1;
  std::string type = "float", op = "sum";
  std::optional<int> root = 0;  // nothing means each rank in turn
  averaging average = averaging::mean;
  bool barrier_between = false, allocated = false, on_gpu = false;
  int threads = 1;
  rondo::duration timeout{};  // zero leaves it to the library
  std::string json_path, csv_path, table_path = "rondo-tuning.txt";
  std::optional<std::string> transport;

  [[nodiscard]] std::vector<std::uint64_t> sizes() const;
};

// Returns nothing after --help or --version. Throws std::invalid_argument.
std::optional<flags> parse_flags(int argc, char** argv);

// Throws std::invalid_argument if this host has less memory than `bytes` for each of `ranks` ranks.
void require_memory(std::uint64_t bytes, int ranks);

}  // namespace bench
