// TF_CONFIG, as TensorFlow's multi-worker training reads it. The chief, if there is one, is rank 0, and the workers
// follow. An evaluator or a parameter server is a job of one.
//
//   {"cluster": {"chief": ["h0:2222"], "worker": ["h1:2222", "h2:2222"]}, "task": {"type": "worker", "index": 0}}
#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <rondo/launch/parse/json.hpp>
#include <rondo/launch/required_variables.hpp>
#include <string>
#include <vector>

namespace rondo::detail::launchers {

// The addresses of the tasks of one type, from a list or from an object whose keys are the indices.
[[gnu::cold]] inline std::vector<host_port> task_addresses(const json& cluster, std::string_view type,
                                                           const setting& source) {
  const json& listed = cluster[type];
  if (listed.type != json::array && listed.type != json::object && listed.type != json::null)
    source.refuse(text("cluster.", type, " must be a list of addresses"));
  std::vector<host_port> tasks(listed.items.size());
  const int last = static_cast<int>(tasks.size()) - 1;
  for (int at = 0; const json& item : listed.items) {
    const int index = listed.type == json::array ? at++ : parse_int(item.key, 0, last).value_or(-1);
    if (index < 0 || tasks[static_cast<std::size_t>(index)].port != 0)
      source.refuse(text("cluster.", type, " is sparse, so the size of the job is unknown; list every task"));
    if (item.type != json::string) source.refuse(text("cluster.", type, "[", index, "] must be a string, host:port"));
    tasks[static_cast<std::size_t>(index)] =
        host_port::parse({text(source.origin, "'s cluster.", type, "[", index, "]"), item.scalar});
  }
  return tasks;
}

// Unknown keys are allowed, unless they seem to list tasks. Such a key is misspelt or misplaced, and its tasks would
// silently be left out of the job.
[[gnu::cold]] inline void check_for_misplaced_tasks(const json& config, const setting& source) {
  constexpr std::array<std::string_view, 5> types{"chief", "master", "worker", "evaluator", "ps"};
  const auto is_type = [&](const json& item) { return std::ranges::count(types, keyword(item.key)) != 0; };
  const auto is_list = [](const json& item) { return item.type == json::array && !item.items.empty(); };
  const json& cluster = config["cluster"];
  for (const json& item : cluster.items)
    if (is_list(item) && !is_type(item))
      source.refuse(text("cluster has tasks of the type ", in_quotes(item.key),
                         ", but the types are chief, master, worker, evaluator and ps"));
  if (!cluster.items.empty()) return;
  for (const json& item : config.items)
    if (is_type(item) || is_list(item) || std::ranges::any_of(item.items, is_type))
      source.refuse(
          text(in_quotes(item.key), R"( is out of place; expected {"cluster": {"worker": [...]}, "task": {...}})"));
}

[[gnu::cold]] inline job_description read_tf_config(const setting& source) {
  const json config = json_reader::read(source);
  const json& cluster = config["cluster"];
  const json& task = config["task"];
  if (config.type != json::object) source.refuse(R"(expected an object with "cluster" and "task")");
  if (cluster.type != json::object && cluster.type != json::null) source.refuse("cluster must be an object");
  check_for_misplaced_tasks(config, source);
  const std::string type = keyword(task["type"].scalar);
  if (type == "evaluator" || type == "ps") return {.launcher = text("TF_CONFIG, whose ", type, " stands alone")};
  const std::optional<int> given_index = parse_int(task["index"].scalar, 0, INT_MAX);
  if (!given_index && task["index"].type != json::null) source.refuse("task.index must be a whole number");
  const int index = given_index.value_or(0);
  if (cluster.items.empty() && (index > 0 || (cluster.type == json::null && !type.empty())))
    source.refuse("it has a task but no cluster");
  if (cluster.items.empty()) return {.launcher = "TF_CONFIG, with no cluster"};

  std::vector<host_port> all;
  int rank = -1;
  for (const std::string_view each : {"chief", "master", "worker"}) {
    const std::vector<host_port> tasks = task_addresses(cluster, each, source);
    if (each == type) {
      if (!given_index && tasks.size() > 1) source.refuse("task.index is missing");
      if (index >= std::ssize(tasks))
        source.refuse(text("task.index is ", index, ", but cluster.", type, " lists ", tasks.size()));
      rank = static_cast<int>(all.size()) + index;
    }
    all.insert(all.end(), tasks.begin(), tasks.end());
  }
  if (rank < 0) source.refuse(text("task.type must be chief, master, worker, evaluator or ps, not ", in_quotes(type)));
  job_description job = job_at(all.front(), rank, static_cast<int>(all.size()), "TF_CONFIG");
  for (const host_port& other : all)
    if (job.one_host && !other.loopback())
      source.refuse(text(other.to_string(), " cannot reach the first task at ", all.front().to_string()));
  return job;
}

inline job_description tensorflow() { return read_tf_config(require_variable("TF_CONFIG")); }

}  // namespace rondo::detail::launchers
