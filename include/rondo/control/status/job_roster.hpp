// A job's ranks and its start, which rondo-status can show even if no rank answers. Raise `status_file::version` with
// any change to the encoding.
#pragma once

#include <cstdint>
#include <rondo/core/duration.hpp>
#include <rondo/wire/codec.hpp>
#include <string>
#include <vector>

namespace rondo::detail {

struct job_roster {
  struct process {
    std::string host;
    std::uint64_t pid = 0;
  };

  interval started{};  // the wall time at which the first rank joined
  std::vector<process> ranks{};

  [[nodiscard]] std::string pack() const {
    std::string out = wire::pack(started.count(), ranks.size());
    for (const process& each : ranks) out += wire::pack(each.host, each.pid);
    return out;
  }

  static job_roster read(wire::reader& in) {
    job_roster roster{.started = interval{in.number(4 * never.count())}, .ranks = std::vector<process>(in.count())};
    for (process& each : roster.ranks) each = {.host = in.bytes(), .pid = in.number()};
    return roster;
  }
};

}  // namespace rondo::detail
