// SageMaker training jobs and AWS Batch multi-node jobs. Both run one container on each host, with its own IP address,
// and give no port, so the rendezvous uses a fixed one.
#pragma once

#include <algorithm>
#include <rondo/launch/parse/json.hpp>
#include <rondo/launch/required_variables.hpp>
#include <rondo/os/procfs.hpp>
#include <string>
#include <utility>

namespace rondo::detail::launchers {

inline job_description join_at_host(job_description job, std::string host, int serving_rank) {
  using server = by_address::server;
  constexpr int port = 29400;
  server served_by = serving_rank == job.rank ? server::this_rank : server::another_rank;
  if (serving_rank == 0) served_by = server::rank_0;
  job.meeting_point = host_port{host};
  job.exchange = by_address{.rank = job.rank,
                            .size = job.size,
                            .at = host_port{std::move(host)},
                            .served_by = served_by,
                            .ports = {{.first = port, .last = port}}};
  return job;
}

// AWS Batch does not tell the main node its own address. It needs none, since it runs the rendezvous server.
inline job_description aws_batch() {
  constexpr const char* address = "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS";
  job_description job = require_rank_and_size("AWS Batch", "AWS_BATCH_JOB_NODE_INDEX", "AWS_BATCH_JOB_NUM_NODES");
  if (job.size == 1) return job;
  const int main_node = require_int("AWS_BATCH_JOB_MAIN_NODE_INDEX", 0, job.size - 1);
  if (job.rank == main_node) return join_at_host(job, os::host_name(), main_node);
  const setting source = require_variable(address);
  return join_at_host(job, host_port::parse_host(source.value, source), main_node);
}

// SageMaker always writes this file. The SM_* variables come from its training toolkit, which an image may lack.
inline setting sagemaker_resources() {
  constexpr const char* file = "/opt/ml/input/config/resourceconfig.json";
  return {.origin = file, .value = os::read_file(file)};
}

inline bool sagemaker_is_stale() { return !read_variable("SM_HOSTS") && sagemaker_resources().value.empty(); }

[[gnu::cold]] inline job_description sagemaker() {
  const bool from_file = !read_variable("SM_HOSTS") && !sagemaker_is_stale();
  const setting source = from_file ? sagemaker_resources() : require_variable("SM_HOSTS");
  const json document = json_reader::read(source);
  const json& hosts = from_file ? document["hosts"] : document;
  if (hosts.type != json::array || hosts.items.empty() || std::ssize(hosts.items) > max_ranks)
    source.refuse(R"(expected a list of hosts, such as ["algo-1", "algo-2"])");
  if (hosts.items.size() == 1) return {.launcher = "SageMaker"};
  const std::string own_host = from_file ? document["current_host"].scalar : require_variable("SM_CURRENT_HOST").value;
  const auto position = std::ranges::find(hosts.items, own_host, &json::scalar);
  if (position == hosts.items.end()) source.refuse(text("it does not list this host, ", in_quotes(own_host)));
  return join_at_host({.rank = static_cast<int>(position - hosts.items.begin()),
                       .size = static_cast<int>(hosts.items.size()),
                       .launcher = "SageMaker",
                       .one_host = false},
                      host_port::parse_host(hosts.items.front().scalar, source), 0);
}

}  // namespace rondo::detail::launchers
