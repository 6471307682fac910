// The benchmarks that run only on host memory. Each is collective, measures one size, and checks the result.
#pragma once

#include <cstddef>
#include <rondo/api.hpp>

#include "call.hpp"
#include "flags.hpp"
#include "results.hpp"

namespace bench {

// Ping-pong or windowed bandwidth between two ranks. `c` is their sendrecv, which describes the buffers.
measurement time_messages(rondo::communicator& world, const flags& config, const call& c, std::byte* in,
                          std::byte* out);

// How much of an async collective's time is hidden behind a computation that takes as long.
measurement time_overlap(rondo::communicator& world, const flags& config, const call& c, std::byte* in, std::byte* out);

}  // namespace bench
