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
[[gnu::cold]] inline std::size_t age_of(const char* name, const std::vector<std::string>& environments) {
  const char* const value = std::getenv(name);
  const std::string entry = '\0' + text(name, "=", value != nullptr ? value : "") + '\0';
  std::size_t age = 0;
  while (age < environments.size() && ('\0' + environments[age]).find(entry) != std::string::npos) ++age;
  return age;
}

struct detection {
  const launcher* which = nullptr;
  const char* evidence = nullptr;
  const char* rival_size = nullptr;  // of a launcher that may as well be the innermost, and has several ranks
};

[[gnu::cold]] inline const char* trace_of(const launcher& which) {
  const char* const size = first_set({which.size});
  return size != nullptr ? size : first_set(which.traces);
}

// Ancestors tell nothing beyond srun, ssh or a PID namespace, where all that was handed on looks equally young.
[[gnu::cold]] inline detection find_innermost() {
  detection innermost;
  detection half;
  std::vector<std::string> above;
  for (const launcher& each : known_launchers) {
    const char* const sign = first_set(each.signs);
    const char* const trace = trace_of(each);
    if ((sign == nullptr && trace == nullptr) || (each.left_over != nullptr && each.left_over())) continue;
    if (sign == nullptr) {
      if (half.which == nullptr) half = {&each, trace};
      continue;
    }
    if (innermost.which != nullptr && above.empty()) above = os::read_from_ancestors("environ");
    const std::size_t age = age_of(sign, above);
    if (innermost.which == nullptr || age < age_of(innermost.evidence, above)) {
      innermost = {&each, sign};
    } else if (age == age_of(innermost.evidence, above) && each.size != nullptr &&
               parse_int(variable_or_blank(each.size), 2, max_ranks)) {
      innermost.rival_size = each.size;
    }
  }
  return innermost.which != nullptr ? innermost : half;
}

// Null for the automatic choice. Of those that share an alias, it is the first whose variables are there.
[[gnu::cold]] inline const launcher* named_launcher() {
  const setting named{"RONDO_LAUNCHER", variable_or_blank("RONDO_LAUNCHER")};
  std::string word = keyword(unquoted(named.value));
  std::ranges::replace(word, ' ', '_');
  if (word.empty() || matches_keyword(word, "automatic") || word == "detect") return nullptr;
  const launcher* found = nullptr;
  for (const launcher& each : known_launchers) {
    if (each.name != word && !is_one_of(word, each.aliases)) continue;
    if (first_set(each.signs) != nullptr && (each.left_over == nullptr || !each.left_over())) return &each;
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
    const char* const sign = first_set(each.signs);
    if (sign == nullptr || number_in(each.size) < 2 || (each.left_over != nullptr && each.left_over())) continue;
    const std::vector<std::string> above = os::read_from_ancestors("environ");
    if (age_of(sign, above) < age_of("RONDO_RANK", above)) return each.size;
  }
  return nullptr;
}

// Any of rondo's own variables outranks every launcher, but for the two that some launchers leave to the user.
[[gnu::cold]] inline detection find_launcher() {
  if (const launcher* const named = named_launcher()) return {named, "RONDO_LAUNCHER"};
  const launcher& own = known_launchers.front();
  if (const char* const sign = first_set(own.signs))
    return {&own, sign, number_in(own.size) == 1 ? size_of_inner_launcher() : nullptr};
  const auto wants_them = [](const launcher& each) { return each.gives_rank_only && first_set(each.signs) != nullptr; };
  if (const char* const trace = trace_of(own); trace != nullptr && std::ranges::none_of(known_launchers, wants_them))
    return {&own, trace};
  return find_innermost();
}

// The variable that gives a size above 1, in another process's environment that is a rank's.
[[gnu::cold]] inline const char* size_in(std::string_view environment) {
  const auto is_set = [&](const char* name) { return name != nullptr && !os::value_in(environment, name).empty(); };
  for (const launcher& each : known_launchers)
    if (is_set(each.size) && parse_int(os::value_in(environment, each.size), 2, max_ranks) &&
        std::ranges::any_of(each.signs, is_set))
      return each.size;
  return nullptr;
}

// A process that has a launcher's variables has lost none, even if they do not make it a rank.
[[gnu::cold]] inline void refuse_dropped_variables() {
  const auto is_seen = [](const launcher& each) { return first_set(each.signs) != nullptr; };
  if (std::ranges::any_of(known_launchers, is_seen)) return;
  if (const std::optional<std::string> sign = launchers::sign_of_other_ranks(size_in))
    fail(errc::invalid_argument,
         "this process has no launcher's variables, but it seems to be one of several ranks: ", *sign,
         "\nLet the variables through: leave out Apptainer's --cleanenv and --containall (--contain keeps them), or "
         "env -i, or give sudo -E. For a job of one, give this process RONDO_LAUNCHER=none.");
}

// A wrong choice may show only when the others fail to come, so the join's errors explain it too.
[[gnu::cold]] inline job_description detect_job() {
  const detection seen = find_launcher();
  if (seen.which == nullptr) {
    refuse_dropped_variables();
    return {};
  }
  const auto explained = [seen](const error& problem) {
    return error{problem.code(),
                 text(problem.message(), "\nThe launcher is taken to be ", seen.which->name, ", because ",
                      seen.evidence, " is set. RONDO_LAUNCHER names another, or none for a job of one."),
                 problem.ranks()};
  };
  try {
    job_description job = seen.which->read();
    if (job.size == 1 && seen.rival_size != nullptr)
      fail(errc::invalid_argument, "one launcher's variables make this a job of one, but ", seen.rival_size, " is ",
           variable_or_blank(seen.rival_size), ", and nothing shows which is meant");
    if (seen.which != known_launchers.data())
      job.exchange = [explained, exchange = std::move(job.exchange)](const settings& config, const std::string& card) {
        try {
          return exchange(config, card);
        } catch (const error& problem) {
          throw explained(problem);
        }
      };
    return job;
  } catch (const error& problem) {
    throw explained(problem);
  }
}

}  // namespace rondo::detail
