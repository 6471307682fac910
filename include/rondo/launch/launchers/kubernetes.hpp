// A Kubernetes Indexed Job. A pod learns only its index, so the manifest gives the size and pod 0's name.
#pragma once

#include <rondo/launch/launchers/by_hand.hpp>

namespace rondo::detail::launchers {

[[gnu::cold]] inline job_description kubernetes() {
  return meet_at_rendezvous(needed_place("Kubernetes Indexed Job", "JOB_COMPLETION_INDEX", "RONDO_SIZE"));
}

}  // namespace rondo::detail::launchers
