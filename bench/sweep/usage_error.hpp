// Printing a usage error once, although every rank of a job runs into it.
#pragma once

#include <cstdint>
#include <rondo/api.hpp>
#include <string>

namespace bench {

// Rank 0 prints `message`. Another rank prints it only if it differs from rank 0's, or if rank 0 cannot be asked.
void print_usage_error(const std::string& message);

// Collective. If a host has less memory than `bytes` for each of its ranks, all ranks throw the same
// std::invalid_argument.
void require_memory(rondo::communicator& world, std::uint64_t bytes);

}  // namespace bench
