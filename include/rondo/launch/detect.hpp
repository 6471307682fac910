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
  using names = std::array<const char*, 2>;

  std::string_view name;  // for RONDO_LAUNCHER
  job_description (*read)();
  names signs;   // either says that it started this process, or one above it
  names traces;  // scripts export these for all ranks; with no launcher's sign, they are half an environment
};

// In the order in which they usually nest, from the inside.
inline constexpr std::array<launcher, 11> known_launchers{{
    {"rondo", launchers::by_hand, {"RONDO_RANK"}, {"RONDO_SIZE", "RONDO_RENDEZVOUS"}},
    {"torchrun", launchers::torchrun, {"TORCHELASTIC_RUN_ID", "RANK"}, {"WORLD_SIZE"}},
    {"horovod", launchers::horovod, {"HOROVOD_RANK"}, {"HOROVOD_SIZE", "HOROVOD_GLOO_RENDEZVOUS_ADDR"}},
    {"openmpi", launchers::open_mpi, {"OMPI_COMM_WORLD_RANK"}, {"OMPI_COMM_WORLD_SIZE"}},
    {"pmi", launchers::pmi, {"PMI_RANK", "PMI_ID"}, {"PMI_SIZE", "FLUX_TASK_RANK"}},
    {"pmix", launchers::pmix, {"PMIX_RANK"}, {"PMIX_NAMESPACE"}},
    {"tensorflow", launchers::tensorflow, {"TF_CONFIG"}, {}},
    {"slurm", launchers::slurm, {"SLURM_STEP_ID"}, {"SLURM_STEP_NUM_TASKS"}},
    {"kubernetes", launchers::kubernetes, {"JOB_COMPLETION_INDEX"}, {}},
    {"fedml", launchers::fedml, {"FEDML_NUM_NODES", "FEDML_NODE_0_ADDR"}, {"FEDML_CLIENT_RANK"}},
    {"none", [] { return job_description{}; }, {}, {}},
}};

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
};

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
  if (const char* const trace = first_set(own.traces); trace != nullptr && !read_variable("JOB_COMPLETION_INDEX"))
    return {&own, trace};

  sighting innermost;
  std::vector<std::string> above;
  for (const launcher& each : known_launchers) {
    const char* const sign = first_set(each.signs);
    if (sign == nullptr) continue;
    if (innermost.which != nullptr && above.empty()) above = os::read_from_ancestors("environ");
    if (innermost.which == nullptr || age_of(sign, above) < age_of(innermost.evidence, above))
      innermost = {&each, sign};
  }
  for (const launcher& each : known_launchers)
    if (innermost.which == nullptr && first_set(each.traces) != nullptr) innermost = {&each, first_set(each.traces)};
  return innermost;
}

[[gnu::cold]] inline job_description detect_job() {
  const sighting seen = find_launcher();
  if (seen.which == nullptr) return {};
  try {
    return seen.which->read();
  } catch (const error& problem) {
    fail(problem.code(), problem.message(), "\nThe launcher is taken to be ", seen.which->name, ", because ",
         seen.evidence, " is set. RONDO_LAUNCHER names another, or none for a job of one.");
  }
}

}  // namespace rondo::detail
