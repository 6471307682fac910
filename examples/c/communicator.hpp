// The definition of the C interface's communicator handle.
#pragma once

#include <source_location>

#include "boundary.hpp"

struct rondo_communicator {
  rondo::communicator world;
  std::vector<int> previous_ranks = world.previous_ranks();
};

namespace rondo_c {

// Every call passes this, because a line of this wrapper in an error message would tell a C user nothing.
inline constexpr std::source_location no_location{};

auto& world_of(auto* handle) { return required(handle, "the communicator")->world; }

}  // namespace rondo_c
