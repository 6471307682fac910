// The table of launchers, and the choice of the one that started this process.
#pragma once

#include <array>
#include <cstdlib>
#include <rondo/launch/launchers/by_hand.hpp>
#include <rondo/launch/launchers/fedml.hpp>
#include <rondo/launch/launchers/horovod.hpp>
#include <rondo/launch/launchers/kubernetes.hpp>
#include <rondo/launch/launchers/open_mpi.hpp>
#include <rondo/launch/launchers/pmi.hpp>
#include <rondo/launch/launchers/pmix.hpp>
#include <rondo/launch/launchers/slurm.hpp>
#include <rondo/launch/launchers/tensorflow.hpp>
#include <rondo/launch/launchers/torchrun.hpp>
#include <rondo/os/lineage.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

struct launcher {
  using names = std::array<const char*, 3>;

  std::string_view name;  // for RONDO_LAUNCHER
  job_description (*read)();
  names signs;  // any says that it started this process, or one above it

  // With no launcher's sign, these are half an environment. Scripts export them for all ranks.
  const char* size = nullptr;
  names traces{};

  bool (*left_over)() = nullptr;  // whether its variables only came along, from a job that this process is no rank of
};

// In the order in which they usually nest, from the inside.
// clang-format off
inline constexpr std::array<launcher, 11> known_launchers{{
    {"rondo",      launchers::by_hand,    {"RONDO_RANK"},                  "RONDO_SIZE",   {"RONDO_RENDEZVOUS"}},
    {"torchrun",   launchers::torchrun,   {"TORCHELASTIC_RUN_ID", "RANK"}, "WORLD_SIZE"},
    {"horovod",    launchers::horovod,    {"HOROVOD_RANK"},                "HOROVOD_SIZE", {"HOROVOD_GLOO_RENDEZVOUS_ADDR"}},
    {"openmpi",    launchers::open_mpi,   {"OMPI_COMM_WORLD_RANK"},        "OMPI_COMM_WORLD_SIZE"},
    {"pmi",        launchers::pmi,        {"PMI_RANK", "PMI_ID"},          "PMI_SIZE",
                   {"FLUX_TASK_RANK", "MV2_COMM_WORLD_RANK"},              launchers::pmi_is_left_over},
    {"pmix",       launchers::pmix,       {"PMIX_RANK"},                   nullptr,
                   {"PMIX_NAMESPACE", "PALS_RANKID", "JSM_NAMESPACE_RANK"}, launchers::pmix_is_left_over},
    {"tensorflow", launchers::tensorflow, {"TF_CONFIG"}},
    {"slurm",      launchers::slurm,      {"SLURM_STEP_ID"},               "SLURM_STEP_NUM_TASKS",
                   {},                                                     launchers::step_is_left_over},
    {"kubernetes", launchers::kubernetes, {"JOB_COMPLETION_INDEX"},        "RONDO_SIZE"},
    {"fedml",      launchers::fedml,      {"FEDML_NUM_NODES", "FEDML_NODE_0_ADDR"}, "FEDML_NUM_NODES", {"FEDML_CLIENT_RANK"}},
    {"none",       [] { return job_description{}; }, {}},
}};
// clang-format on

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

struct sighting {
  const launcher* which = nullptr;
  const char* evidence = nullptr;
  const char* rival_size = nullptr;  // of a launcher that may as well be the innermost, and has several ranks
};

[[gnu::cold]] inline const char* trace_of(const launcher& which) {
  const char* const size = first_set({which.size});
  return size != nullptr ? size : first_set(which.traces);
}

// Ancestors tell nothing beyond srun, ssh or a PID namespace, where all that was handed on looks equally young.
[[gnu::cold]] inline sighting find_innermost() {
  sighting innermost;
  sighting half;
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
               whole_number(variable_or_blank(each.size), 2, max_ranks)) {
      innermost.rival_size = each.size;
    }
  }
  return innermost.which != nullptr ? innermost : half;
}

[[gnu::cold]] inline sighting find_launcher() {
  if (const setting named{"RONDO_LAUNCHER", variable_or_blank("RONDO_LAUNCHER")};
      !named.value.empty() && keyword(named.value) != "automatic") {
    std::array<std::string_view, known_launchers.size()> names;
    std::ranges::transform(known_launchers, names.begin(), &launcher::name);
    return {&known_launchers.at(named.choose(named.value, names)), "RONDO_LAUNCHER"};
  }

  // Any of rondo's own variables outranks every launcher, but for the two that an Indexed Job's manifest must set.
  const launcher& own = known_launchers.front();
  if (const char* const sign = first_set(own.signs)) return {&own, sign};
  if (const char* const trace = trace_of(own); trace != nullptr && !read_variable("JOB_COMPLETION_INDEX"))
    return {&own, trace};
  return find_innermost();
}

// A wrong choice may show only when the others fail to come, so the join's errors explain it too.
[[gnu::cold]] inline job_description detect_job() {
  const sighting seen = find_launcher();
  if (seen.which == nullptr) return {};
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
      job.exchange = [explained, exchange = std::move(job.exchange)](const settings& chosen, const std::string& card) {
        try {
          return exchange(chosen, card);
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
