// Detects a rank that has lost its launcher's environment variables to Apptainer's --cleanenv, sudo or env -i.
// Otherwise each such rank would silently run as a job of one.
//
// A helper program that a rank starts with a clean environment really is a job of one, and so is a launcher's only
// task. So there must be evidence of other ranks, and only wrapper programs between the launcher and this process or
// its container.
#pragma once

#include <algorithm>
#include <climits>
#include <optional>
#include <rondo/os/procfs.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail::launchers {

// Process names as in /proc/PID/stat, where they are cut to 15 characters.
inline constexpr std::string_view launcher_programs =
    "slurmstepd mpirun mpiexec orterun orted prterun prted hydra_pmi_proxy pmi_proxy flux-shell torchrun pt_elastic "
    "rondo-run";
inline constexpr std::string_view container_programs = "starter starter-suid appinit sinit apptainer singularity";
inline constexpr std::string_view wrapper_programs =
    "sh bash dash zsh ksh csh tcsh sudo su runuser time timeout unshare flock strace ltrace perf gdb nsys rocprof "
    "xvfb-run";

// Checks both the process's name and its argv[0], since a script's interpreter shows only in the latter. A suffix on
// the name is ignored, for Debian's mpirun.mpich and the like.
inline bool runs_one_of(const os::process_status& process, std::string_view programs) {
  const std::string command = process.read("cmdline");
  std::string_view program = split(command, '\0').front();
  program.remove_prefix(program.rfind('/') + 1);
  return is_one_of(split(process.name, '.').front(), programs) || is_one_of(program, programs);
}

// Evidence that this process is in a Slurm task other than task 0, from a cgroup path such as .../step_0/user/task_3.
// The cgroups are visible even in a container whose PID namespace hides the ancestors.
inline std::optional<std::string> later_task_in(std::string_view cgroups) {
  constexpr std::string_view label = "/task_";
  for (const std::string_view line : split(cgroups, '\n')) {
    const std::size_t task = line.rfind(label);
    if (task != std::string_view::npos && line.find("/step_") < task &&
        parse_int(line.substr(task + label.size()), 1, INT_MAX))
      return text("it is in the cgroup of Slurm's task ", line.substr(task + label.size()));
  }
  return std::nullopt;
}

// Says why this process seems to be one of several ranks, or returns nothing. `size_variable_in` takes a process's
// environment and returns the launcher's variable that gives a size above 1 there, or null.
[[gnu::cold]] inline std::optional<std::string> evidence_of_other_ranks(
    const char* (*size_variable_in)(std::string_view)) {
  const std::vector<os::process_status> ancestors = os::ancestors();
  const auto is_container = [](const os::process_status& p) { return runs_one_of(p, container_programs); };

  // Everything inside a container belongs to the rank that started it, so the search begins at the container's runtime.
  const auto container = std::ranges::find_if(ancestors, is_container);
  std::optional<std::string> evidence;
  for (auto each = container == ancestors.end() ? ancestors.begin() : container; each != ancestors.end(); ++each) {
    // The command was typed into an interactive shell, such as that of srun --pty.
    if (each->has_terminal && each->leads_session) return std::nullopt;
    if (runs_one_of(*each, launcher_programs) && !each->name.ends_with(".sh")) {
      if (each->name == "slurmstepd" && each->read("cmdline").find(".batch") != std::string::npos) return std::nullopt;

      // Hydra starts one proxy on each host, so with one rank per host the other ranks show as siblings of the proxy.
      const bool proxy = each->name.ends_with("pmi_proxy") && each + 1 != ancestors.end();
      if (each->count_children() > 1 ||
          (proxy && runs_one_of(each[1], launcher_programs) && each[1].count_children() > 1))
        return text(each->name, " has started other processes beside it");
      break;
    }
    const std::string environment = each->read("environ");
    const char* const size = size_variable_in(environment);
    if (!runs_one_of(*each, wrapper_programs) && !is_container(*each)) return size == nullptr ? evidence : std::nullopt;
    if (size != nullptr)
      evidence =
          text("its ancestor ", each->name, " (pid ", each->pid, ") has ", size, "=", os::value_in(environment, size));
  }
  if (evidence || container == ancestors.end()) return evidence;
  return later_task_in(os::read_file("/proc/self/cgroup"));
}

}  // namespace rondo::detail::launchers
