// Reports what went wrong when no call is left to throw it: at a communicator's end, or at the process's exit.
#pragma once

#include <cstdio>
#include <rondo/api/transport_policy.hpp>
#include <rondo/config/settings.hpp>
#include <rondo/control/comm_state.hpp>
#include <rondo/os/exit.hpp>
#include <string>
#include <string_view>

namespace rondo::detail {

struct unhandled_reporter {
  const settings& config;
  bool exiting = false;  // then `on_log` is not called, since whatever it refers to may have been destroyed

  // This rank has gone on with a wrong output, so the process must not exit with 0. RONDO_LOG=off does not hide it.
  void wrong_output(comm_state& comm, std::string_view what, const error& cause) const {
    if (comm.health.reported.exchange(true)) return;
    const error whole{cause.code(), text(comm.name(comm.rank), " went on although ", what, ": ", cause.message()),
                      cause.ranks()};
    if (config.user_options.on_unhandled) return config.user_options.on_unhandled(whole);
    os::exit_actions::get().fail();
    print("error",
          text(whole.message(), "\nIts results may be wrong, so the process will not exit with 0. To catch such ",
               "an error, wait for each request, and call close() on all ranks."));
  }

  // An async call failed, and the program never asked for its result.
  void ignored(comm_state& comm, const ignored_call& call) const {
    const error& cause = comm.health.failure().cause;
    const std::string what = text("nothing waited for its ", call.words, ", which failed");
    if (call.spoils_output) return wrong_output(comm, what, cause);
    warn(text(comm.name(comm.rank), ": ", what, ": ", cause.message()));
  }

  void unreceived(const comm_state& world, const unreceived_message& message) const {
    const int sender = message.incoming ? message.peer : world.rank;
    const int receiver = message.incoming ? world.rank : message.peer;
    warn(text("a message of ", message.label.bytes, " bytes with tag ", message.label.tag & ~p2p_tag_bit, " from ",
              world.name(sender), " to ", world.name(receiver),
              " was never received\nThe receiver ended its communicator without the matching recv."));
  }

 private:
  void warn(std::string_view line) const {
    if (config.level >= log_level::warning) print("warning", line);
  }

  void print(std::string_view severity, std::string_view line) const {
    if (config.user_options.on_log && !exiting) return config.user_options.on_log(log_level::warning, line);
    std::ignore = std::fputs(text("rondo: ", severity, ": ", line, "\n").c_str(), stderr);
  }
};

}  // namespace rondo::detail
