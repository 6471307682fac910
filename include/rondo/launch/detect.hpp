// Finds the launcher that started this process, from its environment variables. Launchers nest (torchrun inside srun,
// say), so several may have set theirs. The order of preference is:
//
//   1. the launcher that RONDO_LAUNCHER names
//   2. rondo's own variables, of which RONDO_JOIN comes first
//   3. the innermost launcher, whose variable the fewest ancestors of this process also have
//   4. of equally deep ones, the first in `known_launchers`
#pragma once

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <rondo/launch/launcher_table.hpp>
#include <rondo/launch/lost_environment.hpp>
#include <rondo/os/procfs.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

// The first of `names` that is set in the environment, or null.
inline const char* first_set(const launcher::names& names) {
  for (const char* const name : names)
    if (name != nullptr && read_variable(name)) return name;
  return nullptr;
}

// How many ancestors in a row, from the parent up, have the variable with the same value. The innermost launcher's
// variable has the least depth.
inline std::size_t inheritance_depth(const char* name, const std::vector<std::string>& environments) {
  const char* const value = std::getenv(name);
  const std::string entry = '\0' + text(name, "=", value != nullptr ? value : "") + '\0';
  std::size_t depth = 0;
  while (depth < environments.size() && ('\0' + environments[depth]).find(entry) != std::string::npos) ++depth;
  return depth;
}

struct detection {
  const launcher* source = nullptr;      // null if there is no launcher
  const char* variable = nullptr;        // the one that revealed it
  const char* ambiguous_size = nullptr;  // the size variable of an equally deep launcher that has several ranks
};

inline const char* first_partial_marker(const launcher& source) {
  const char* const size = first_set({source.size});
  return size != nullptr ? size : first_set(source.partial_markers);
}

// With no complete launcher, it returns one whose variables are partly set, so that reading them reports what is
// missing. Ties arise because the chain of ancestors ends at srun, ssh or a PID namespace: all variables that were
// passed across have the same depth.
[[gnu::cold]] inline detection find_innermost() {
  detection innermost;
  detection incomplete;
  std::vector<std::string> ancestor_environments;
  for (const launcher& each : known_launchers) {
    const char* const marker = first_set(each.markers);
    const char* const partial = first_partial_marker(each);
    if ((marker == nullptr && partial == nullptr) || (each.is_stale != nullptr && each.is_stale())) continue;
    if (marker == nullptr) {
      if (incomplete.source == nullptr) incomplete = {&each, partial};
      continue;
    }
    if (innermost.source != nullptr && ancestor_environments.empty())
      ancestor_environments = os::read_from_ancestors("environ");
    const std::size_t depth = inheritance_depth(marker, ancestor_environments);
    if (innermost.source == nullptr || depth < inheritance_depth(innermost.variable, ancestor_environments)) {
      innermost = {&each, marker};
    } else if (depth == inheritance_depth(innermost.variable, ancestor_environments) && each.size != nullptr &&
               parse_int(variable_or_empty(each.size), 2, max_ranks)) {
      innermost.ambiguous_size = each.size;
    }
  }
  return innermost.source != nullptr ? innermost : incomplete;
}

// The launcher that RONDO_LAUNCHER names, or null for automatic detection. Of launchers that share an alias, such as
// "mpirun", it takes the first whose variables are set.
[[gnu::cold]] inline const launcher* named_launcher() {
  const setting named{"RONDO_LAUNCHER", variable_or_empty("RONDO_LAUNCHER")};
  std::string word = keyword(unquoted(named.value));
  std::ranges::replace(word, ' ', '_');
  if (word.empty() || matches_keyword(word, "automatic") || word == "detect") return nullptr;
  const launcher* found = nullptr;
  for (const launcher& each : known_launchers) {
    if (each.name != word && !is_one_of(word, each.aliases)) continue;
    if (first_set(each.markers) != nullptr && (each.is_stale == nullptr || !each.is_stale())) return &each;
    if (found == nullptr) found = &each;
  }
  if (found != nullptr) return found;
  std::string all = "automatic";
  for (const launcher& each : known_launchers) all += text(", ", each.name);
  named.refuse(text("expected one of ", all));
}

// The size variable of a launcher of several ranks that ran after RONDO_RANK was set, or null. An example is mpirun in
// a script that rondo-run started.
inline const char* size_of_inner_launcher() {
  for (const launcher& each : known_launchers) {
    const char* const marker = first_set(each.markers);
    if (marker == nullptr || variable_as_int(each.size) < 2 || (each.is_stale != nullptr && each.is_stale())) continue;
    const std::vector<std::string> ancestor_environments = os::read_from_ancestors("environ");
    if (inheritance_depth(marker, ancestor_environments) < inheritance_depth("RONDO_RANK", ancestor_environments))
      return each.size;
  }
  return nullptr;
}

// Any of rondo's own variables outranks every launcher. The exception is RONDO_SIZE and RONDO_RENDEZVOUS under a
// launcher that needs the user to supply them.
[[gnu::cold]] inline detection find_launcher() {
  if (const launcher* const named = named_launcher()) return {named, "RONDO_LAUNCHER"};
  const launcher& own = known_launchers.front();
  if (const char* const marker = first_set(own.markers))
    return {&own, marker, variable_as_int(own.size) == 1 ? size_of_inner_launcher() : nullptr};
  const auto uses_them = [](const launcher& each) {
    return each.uses_rondo_variables && first_set(each.markers) != nullptr;
  };
  if (const char* const partial = first_partial_marker(own);
      partial != nullptr && std::ranges::none_of(known_launchers, uses_them))
    return {&own, partial};
  return find_innermost();
}

// If `environment`, the content of another process's /proc/PID/environ, is that of a rank in a job of several, returns
// the variable that gives the size. Otherwise returns null.
inline const char* size_variable_in(std::string_view environment) {
  const auto is_set = [&](const char* name) { return name != nullptr && !os::value_in(environment, name).empty(); };
  for (const launcher& each : known_launchers)
    if (is_set(each.size) && parse_int(os::value_in(environment, each.size), 2, max_ranks) &&
        std::ranges::any_of(each.markers, is_set))
      return each.size;
  return nullptr;
}

// Throws if this process seems to be a rank whose launcher's variables were stripped. One that has any launcher's
// variables has lost none, even if they do not make it a rank.
inline void check_for_dropped_variables() {
  const auto is_present = [](const launcher& each) { return first_set(each.markers) != nullptr; };
  if (std::ranges::any_of(known_launchers, is_present)) return;
  if (const std::optional<std::string> evidence = launchers::evidence_of_other_ranks(size_variable_in))
    fail(errc::invalid_argument,
         "this process has no launcher's variables, but it seems to be one of several ranks: ", *evidence,
         "\nLet the variables through: leave out Apptainer's --cleanenv and --containall (--contain keeps them), or "
         "env -i, or give sudo -E. For a job of one, give this process RONDO_LAUNCHER=none.");
}

// Describes the job that started this process. Errors say which launcher was detected and why. So do those of the later
// join, since a wrong choice may show only when the other ranks fail to come.
[[gnu::cold]] inline job_description detect_job() {
  if (const std::optional<std::string> ticket = read_variable("RONDO_JOIN"); ticket && named_launcher() == nullptr)
    return job_into({"RONDO_JOIN", *ticket});
  const detection detected = find_launcher();
  if (detected.source == nullptr) {
    check_for_dropped_variables();
    return {};
  }
  const auto with_launcher_hint = [detected](const error& problem) {
    return error{problem.code(),
                 text(problem.message(), "\nThe launcher is taken to be ", detected.source->name, ", because ",
                      detected.variable, " is set. RONDO_LAUNCHER names another, or none for a job of one."),
                 problem.ranks()};
  };
  try {
    job_description job = detected.source->read();
    if (job.size == 1 && detected.ambiguous_size != nullptr)
      fail(errc::invalid_argument, "one launcher's variables make this a job of one, but ", detected.ambiguous_size,
           " is ", variable_or_empty(detected.ambiguous_size), ", and nothing shows which is meant");
    if (detected.source != known_launchers.data())
      job.exchange = [with_launcher_hint, exchange = std::move(job.exchange)](const settings& config,
                                                                              const std::string& peer_info) {
        try {
          return exchange(config, peer_info);
        } catch (const error& problem) {
          throw with_launcher_hint(problem);
        }
      };
    return job;
  } catch (const error& problem) {
    throw with_launcher_hint(problem);
  }
}

}  // namespace rondo::detail
