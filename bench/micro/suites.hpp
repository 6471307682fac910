// The suites of rondo-microbench. Each function registers its benchmarks.
#pragma once

#include <rondo/api.hpp>

namespace micro {

// fold/TYPE/OPERATOR/sources/bytes, and copy/WAY/bytes.
void add_kernels();

// schedule/COLLECTIVE/ALGORITHM/ranks: the time to build one rank's schedule.
void add_schedules();

// COLLECTIVE/bytes, where bytes is the size of the larger buffer.
void add_collectives(rondo::communicator& world);

// array/CALL/TYPE/elements, where elements are those of one rank. The counter `ratio` is its time over the plain way's.
void add_array_sums(rondo::communicator& world);

}  // namespace micro
