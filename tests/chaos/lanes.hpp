// Runs TEST_TRIALS trials from the seed TEST_SEED on, TEST_LANES at a time.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <rondo/config/environment.hpp>
#include <span>
#include <vector>

#include "support/call_series.hpp"
#include "support/ranks.hpp"

namespace test::chaos {

// `try_one` takes a seed, and runs in a child process.
template <class Outcome>
std::vector<Outcome> run_in_lanes(const char* usual_count, auto try_one) {
  const auto setting = [](const char* name, const char* otherwise) {
    return std::stoul(rondo::detail::read_variable(name).value_or(otherwise));
  };
  const shared<std::array<Outcome, 100'000>> outcomes;
  const shared<std::atomic<std::size_t>> taken;
  const std::span all = std::span{*outcomes}.first(std::min(setting("TEST_TRIALS", usual_count), outcomes->size()));
  require_all(run_job(as::processes, static_cast<int>(setting("TEST_LANES", "2")), [&](const rondo::job& /*job*/) {
    for (std::size_t i = 0; (i = (*taken)++) < all.size();) all[i] = try_one(seed() + i);
  }));
  return {all.begin(), all.end()};
}

}  // namespace test::chaos
