// The names and flags of nccl-tests and of the OSU micro-benchmarks, as far as they differ from rondo-bench's own.
#pragma once

#include <string>
#include <string_view>

#include "../arguments.hpp"
#include "flags.hpp"

namespace bench {

// The two suites give other meanings to the same letters, so the first argument says whose apply.
dialect dialect_of(std::string_view first_argument);

// Sets the collective, and what else its name implies. `name` is a keyword.
void set_benchmark(flags& f, const std::string& name);

// OSU's `-m [MIN:]MAX`, where either size may be left out.
void parse_size_range(flags& f, const argument& arg);

// Declares the flags that only nccl-tests has, which take the values that change nothing.
void declare_nccl_tests_flags(cli::command_line& line, dialect letters);

// Declares OSU's flags. Outside its dialect they lack the letters that nccl-tests uses.
void declare_osu_flags(cli::command_line& line, flags& f);

// OSU's operands after the name: H or D for each of two ranks' buffers.
void set_osu_placement(flags& f, const std::vector<std::string>& operands);

}  // namespace bench
