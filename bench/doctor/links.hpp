// Timing the links between hosts.
#pragma once

#include <rondo/api.hpp>
#include <vector>

namespace doctor {

// One direction between two hosts.
struct link {
  int from = -1, to = -1;
  double latency_us = 0, bandwidth_gb_s = 0;
  bool slow = false;  // beside the job's other links
};

// Collective over one rank of each host. Every rank gets all the links that were timed.
std::vector<link> measure_links(rondo::communicator& hosts);

}  // namespace doctor
