// Taking a time on each rank, and combining those of all ranks.
#pragma once

#include <chrono>
#include <rondo/api.hpp>

#include "results.hpp"

namespace bench {

double microseconds_of(auto body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double, std::micro>{std::chrono::steady_clock::now() - start}.count();
}

// Two barriers, since a rank that slept in the first leaves it late.
void line_up(auto& world) {
  world.barrier();
  world.barrier();
}

spread spread_of(auto& world, double mine) {
  const double least = world.allreduce(mine, rondo::min);
  const double mean = world.allreduce(mine, rondo::avg);
  return {least, mean, world.allreduce(mine, rondo::max)};
}

}  // namespace bench
