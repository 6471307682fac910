// Telling of what went wrong where no call is left to throw it.
#pragma once

#include <cstdio>
#include <rondo/config/settings.hpp>
#include <rondo/control/comm_state.hpp>
#include <rondo/os/exit.hpp>
#include <rondo/transport/policy.hpp>
#include <string>
#include <string_view>

namespace rondo::detail {

struct unhandled_reporter {
  const settings& config;
  bool exiting = false;  // whatever `on_log` refers to may have been destroyed

  // This rank has gone on with a wrong output. RONDO_LOG=off does not hide that.
  [[gnu::cold]] void wrong_output(comm_state& members, std::string_view what, const error& cause) const {
    if (members.health.reported.exchange(true)) return;
    const error whole{cause.code(), text(members.name(members.rank), " went on although ", what, ": ", cause.message()),
                      cause.ranks()};
    if (config.user_options.on_unhandled) return config.user_options.on_unhandled(whole);
    os::exit_actions::get().fail();
    print("error",
          text(whole.message(), "\nIts results may be wrong, so the process will not exit with 0. To catch such ",
               "an error, wait for each request, and call close() on all ranks."));
  }

  [[gnu::cold]] void ignored(comm_state& members, const ignored_call& call) const {
    const error& cause = members.health.failure().cause;
    const std::string what = text("nothing waited for its ", call.words, ", which failed");
    if (call.spoils_output) return wrong_output(members, what, cause);
    warn(text(members.name(members.rank), ": ", what, ": ", cause.message()));
  }

  [[gnu::cold]] void unreceived(const comm_state& job, const unreceived_message& lost) const {
    warn(text("a message of ", lost.label.bytes, " bytes with tag ", lost.label.tag & ~p2p_tag_bit, " from ",
              job.name(lost.incoming ? lost.peer : job.rank), " to ", job.name(lost.incoming ? job.rank : lost.peer),
              " was never received\nThe receiver ended its communicator without the matching recv."));
  }

 private:
  [[gnu::cold]] void warn(std::string_view line) const {
    if (config.level >= log_level::warning) print("warning", line);
  }

  [[gnu::cold]] void print(std::string_view severity, std::string_view line) const {
    if (config.user_options.on_log && !exiting) return config.user_options.on_log(log_level::warning, line);
    std::ignore = std::fputs(text("rondo: ", severity, ": ", line, "\n").c_str(), stderr);
  }
};

}  // namespace rondo::detail
