// The loop that runs a plan's stages over its segments.
//
// A stage does its work when a segment starts, when it finishes, or in between. Two or three segments are in
// flight, so one segment's messages or copies travel while the processor works on another. The shared-memory stages
// stop between their copies to take the other segments to their next rounds.
//
//   start 0 | start 1 | finish 0, start 2 | finish 1, start 3 | finish 2 | finish 3
#pragma once

#include <algorithm>
#include <cstddef>
#include <rondo/engine/plan/plan.hpp>

namespace rondo::detail {

// Calls `start(kind, segment)` and later `finish(kind, segment)`, each for all stages in their order.
void run_pipeline(const plan& call_plan, auto start, auto finish) {
  const std::size_t in_flight = std::min(call_plan.depth, call_plan.segments);
  for (std::size_t next = 0; next < call_plan.segments + in_flight; ++next) {
    if (next >= in_flight)
      for (const stage& each : call_plan.stages()) finish(each.kind, next - in_flight);
    if (next < call_plan.segments)
      for (const stage& each : call_plan.stages()) start(each.kind, next);
  }
}

}  // namespace rondo::detail
