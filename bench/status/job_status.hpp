// The state of a job, and what follows from it. The three output formats show this and nothing else. All ranks are
// numbered as in the job.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <rondo/control/status/rank_report.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "answers.hpp"

namespace status_tool {

using rondo::detail::interval;

enum class rank_state : std::uint8_t { running, stopped, silent, left, dropped, dead, unknown };

std::string_view name_of(rank_state state);

struct rank_status {
  int rank = 0;
  std::string host{};
  std::uint64_t pid = 0;
  rank_state state = rank_state::unknown;
  std::string cause{};                   // why it is dropped or dead
  std::optional<interval> silent_for{};  // if a neighbour has noticed
  std::optional<rondo::detail::rank_report> report{};
  std::optional<double> working{};  // the part of the recent window in which it did not wait for others
  bool slow = false;
};

// Some ranks that wait in the same call, or one that waits in a send or a receive.
struct wait_status {
  std::uint64_t communicator = 0;
  std::optional<std::uint64_t> call{};  // nothing for a message or a set-up
  bool is_setup = false;
  std::vector<int> ranks{}, waits_for{};
};

enum class link_problem : std::uint8_t { none, stalled, bandwidth, loss, latency };

std::string_view name_of(link_problem problem);

struct link_status {
  int from = 0;
  rondo::detail::link_figures figures{};
  std::optional<double> bytes_per_second{};  // while it was busy; nothing if it has sent too little to tell
  link_problem problem = link_problem::none;
};

struct job_status {
  std::string id, program;
  interval age{};
  std::vector<rank_status> ranks{};
  std::map<std::uint64_t, std::vector<int>> communicators{};  // the members, by id
  std::vector<wait_status> waits{};
  std::vector<int> holding_up{};  // ranks that others have long waited for, and that wait for nobody themselves
  std::vector<link_status> links{};

  // What slow ranks and links are compared with.
  std::optional<double> usual_working{}, usual_bytes_per_second{};
  std::optional<interval> usual_round_trip{};
};

// Ranks report at slightly different moments, so a call is compared with others only once it has lasted this long.
inline constexpr interval long_call = std::chrono::milliseconds{500};

// Whether a rank is inside a call, but has long neither moved data nor looked for any.
bool is_stuck(const rondo::detail::comm_report& comm);

// "0" for the communicator of the whole job.
std::string communicator_name(std::uint64_t id);

inline double seconds(interval length) { return rondo::duration{length}.count(); }

job_status analyse(job_answers answers);

}  // namespace status_tool
