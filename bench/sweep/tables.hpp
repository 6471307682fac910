// The tables on stdout, which have the columns of nccl-tests or those of the OSU micro-benchmarks.
#pragma once

#include <cstdint>

#include "results.hpp"

namespace bench {

void print_heading(const results& all);
void print_last_row(const results& all);
void print_summary(const results& all, std::uint64_t wrong);

}  // namespace bench
