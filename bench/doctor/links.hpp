// Timing the links between hosts.
#pragma once

#include <rondo/rondo.hpp>

#include "facts.hpp"

namespace doctor {

// Collective over one rank of each host. Returns {from, to, latency_us, bandwidth_gb_s, slow} for each link timed.
json measure_links(rondo::communicator& hosts);

}  // namespace doctor
