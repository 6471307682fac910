// What a program may set when it makes a communicator.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <rondo/core/duration.hpp>
#include <rondo/core/error.hpp>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace rondo {

enum class log_level : std::uint8_t { off, warning, info };

struct options {
  // Left unset, each of these is read from RONDO_ plus its name in capitals.
  std::optional<std::string> transport{};    // automatic, shm, tcp, ucx or ofi, or shm+ and a network
  std::optional<std::string> algorithm{};    // names with commas; each holds for every collective that has it
  std::optional<std::string> interface{};    // names and CIDRs to use, and with ^ in front to avoid
  std::optional<std::string> ports{};        // where to listen: 7000-7009,7100
  std::optional<std::string> advertise{};    // the address at which other hosts reach this one
  std::optional<std::string> secret{};       // the job's credential
  std::optional<duration> timeout{};         // for a live rank to make its call; 30 min
  std::optional<duration> liveness{};        // of silence until a rank counts as unreachable; 60 s
  std::optional<std::string> log{};          // off, warning or info
  std::optional<std::string> trace{};        // a directory for the timeline
  std::optional<std::string> tuning{};       // a file that says which algorithm to take for which calls
  std::optional<duration> stream_hold{};     // of a GPU stream after a failed call, until rondo stops the GPU; 10 s
  std::optional<std::string> job_name{};     // tells this job from others, in place of the user and the scheduler's job
  std::optional<std::string> security{};     // encrypted, authenticated or open
  std::optional<std::string> ticket_file{};  // where `open` and `grow` keep the newest ticket

  // For embedders.
  std::optional<int> device{};                                // which GPU; unset, the thread's current one
  std::stop_token stop{};                                     // aborts the communicator, or cancels its start-up
  std::function<void(log_level, std::string_view)> on_log{};  // takes the lines that would go to stderr
  std::function<void()> on_idle{};                            // called again and again by a thread that waits
  bool use_environment = true;                                // false ignores the variables for the fields above
  std::function<void(const error&)> on_unhandled{};           // takes a failure that no call was left to throw
};

struct subgroup_options {
  std::string tag{};                  // tells apart subgroups of the same ranks that are made in no fixed order
  std::vector<int> labels{};          // for a wrapper: the numbers by which messages name the members
  std::optional<duration> timeout{};  // for the members to come; unset, the communicator's
};

}  // namespace rondo
