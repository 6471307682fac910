// The choice of the launcher that started this process.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <rondo/launch/dropped_variables.hpp>
#include <rondo/launch/launcher_table.hpp>
#include <rondo/os/procfs.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

[[gnu::cold]] inline const char* first_set(const launcher::names& names) {
  for (const char* const name : names)
    if (name != nullptr && read_variable(name)) return name;
  return nullptr;
}

// Through how many generations a variable has come down unchanged. The innermost launcher's is the youngest.
[[gnu::cold]] inline std::size_t inheritance_depth(const char* name, const std::vector<std::string>& environments) {
  const char* const value = std::getenv(name);
  const std::string entry = '\0' + text(name, "=", value != nullptr ? value : "") + '\0';
  std::size_t depth = 0;
  while (depth < environments.size() && ('\0' + environments[depth]).find(entry) != std::string::npos) ++depth;
  return depth;
}

struct detection {
  const launcher* source = nullptr;
  const char* variable = nullptr;
  const char* ambiguous_size = nullptr;  // of a launcher that may as well be the innermost, and has several ranks
};

[[gnu::cold]] inline const char* first_partial_marker(const launcher& source) {
  const char* const size = first_set({source.size});
  return size != nullptr ? size : first_set(source.partial_markers);
}

// Ancestors tell nothing beyond srun, ssh or a PID namespace, where all that was handed on looks equally young.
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

// Null for the automatic choice. Of those that share an alias, it is the first whose variables are there.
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

// The size of a launcher that ran after RONDO_RANK was set, as mpirun may in a script that rondo-run started.
[[gnu::cold]] inline const char* size_of_inner_launcher() {
  for (const launcher& each : known_launchers) {
    const char* const marker = first_set(each.markers);
    if (marker == nullptr || variable_as_int(each.size) < 2 || (each.is_stale != nullptr && each.is_stale())) continue;
    const std::vector<std::string> ancestor_environments = os::read_from_ancestors("environ");
    if (inheritance_depth(marker, ancestor_environments) < inheritance_depth("RONDO_RANK", ancestor_environments))
      return each.size;
  }
  return nullptr;
}

// Any of rondo's own variables outranks every launcher, but for the two that some launchers leave to the user.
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

// The variable that gives a size above 1, in another process's environment that is a rank's.
[[gnu::cold]] inline const char* size_variable_in(std::string_view environment) {
  const auto is_set = [&](const char* name) { return name != nullptr && !os::value_in(environment, name).empty(); };
  for (const launcher& each : known_launchers)
    if (is_set(each.size) && parse_int(os::value_in(environment, each.size), 2, max_ranks) &&
        std::ranges::any_of(each.markers, is_set))
      return each.size;
  return nullptr;
}

// A process that has a launcher's variables has lost none, even if they do not make it a rank.
[[gnu::cold]] inline void check_for_dropped_variables() {
  const auto is_present = [](const launcher& each) { return first_set(each.markers) != nullptr; };
  if (std::ranges::any_of(known_launchers, is_present)) return;
  if (const std::optional<std::string> marker = launchers::evidence_of_other_ranks(size_variable_in))
    fail(errc::invalid_argument,
         "this process has no launcher's variables, but it seems to be one of several ranks: ", *marker,
         "\nLet the variables through: leave out Apptainer's --cleanenv and --containall (--contain keeps them), or "
         "env -i, or give sudo -E. For a job of one, give this process RONDO_LAUNCHER=none.");
}

// A wrong choice may show only when the others fail to come, so the join's errors explain it too.
[[gnu::cold]] inline job_description detect_job() {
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
