// A libFuzzer target for the text that launchers and people write. Each parser must refuse or keep its promise.
#include <cstdint>
#include <cstdlib>
#include <rondo/launch/launchers/tensorflow.hpp>
#include <rondo/launch/parse/slurm_node_list.hpp>

namespace {

using namespace rondo::detail;

void promise(const auto& holds) {
  try {
    if (!holds()) std::abort();
  } catch (const rondo::error& problem) {
    if (problem.code() != rondo::errc::invalid_argument || !problem.message().starts_with("TEXT")) std::abort();
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const setting given{"TEXT", {reinterpret_cast<const char*>(data), size}};
  promise([&] {
    const job_description job = launchers::read_tf_config(given);
    return job.rank >= 0 && job.rank < job.size && (job.size == 1 || job.exchange);
  });
  promise([&] {
    const host_port at = host_port::parse(given);
    const host_port again = host_port::parse({"its own spelling", at.to_string()});
    return at.port > 0 && at.port < 65536 && again.host == at.host && again.port == at.port;
  });
  promise([&] {
    const std::vector<std::string> nodes = parse_node_list(given);
    return !nodes.empty() && nodes.size() <= max_nodes &&
           host_port::parse({"a node", nodes.back() + ":1"}).host == nodes.back();
  });
  promise([&] { return parse_task_counts(given).size() <= max_nodes; });
  return 0;
}
