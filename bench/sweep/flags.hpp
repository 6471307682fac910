// rondo-bench's command line, which follows nccl-tests, or OSU after one of its names.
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

// Whose meanings the one-letter flags have. rondo-bench's own are nccl-tests', except for -x.
enum class dialect : std::uint8_t { own, nccl_tests, osu };

struct flags {
  dialect letters = dialect::own;
  const collective_kind* collective = nullptr;  // allreduce for `rondo-bench tune`
  bool tunes = false, overlaps = false;
  bool full = false;   // report the least, mean and most over ranks
  int window = 64;     // messages in flight
  int test_calls = 0;  // of request::test, during an overlapped computation
  timing mode = timing::back_to_back;
  std::string replay;                  // a model's name
  std::vector<std::size_t> gradients;  // the lengths of that model's tensors
  bool batched = false;
  std::optional<std::uint64_t> given_first_bytes, given_last_bytes, memory_limit;
  std::uint64_t shares_in_size = 1;  // the number of ranks where a size is one rank's share, as in osu_allgather
  std::uint64_t first_bytes = 8, last_bytes = 32 << 20;
  std::uint64_t factor = 2;  // 1 if sizes go up by `step_bytes`
  std::uint64_t step_bytes = 1 << 20;
  int iterations = 20, warm_ups = 5, calls_per_iteration = 1, checks = 1;
  bool aggregates = false;  // -m gave `calls_per_iteration`, and not sizes
  bool must_check = false;  // OSU's -c
  std::string type = "float", op = "sum";
  std::optional<int> root = 0;  // nothing means each rank in turn
  averaging average = averaging::mean;
  bool barrier_between = false, allocated = false, on_gpu = false;
  int threads = 1;
  rondo::duration timeout{};  // zero leaves it to the library
  std::string json_path, csv_path, table_path = "rondo-tuning.txt";
  std::optional<std::string> transport;

  [[nodiscard]] std::vector<std::uint64_t> sizes() const;

  [[nodiscard]] bool has_two_ranks() const { return collective->test != two_rank_test::none; }
  [[nodiscard]] bool has_window() const { return has_two_ranks() && collective->test != two_rank_test::pingpong; }
  [[nodiscard]] bool has_osu_table() const { return letters == dialect::osu || has_two_ranks() || overlaps; }
};

// Returns nothing after --help or --version. Throws std::invalid_argument.
std::optional<flags> parse_flags(int argc, char** argv);

// Completes and checks what depends on the number of ranks. Throws std::invalid_argument.
void fit_to_ranks(flags& f, int ranks);

}  // namespace bench
