#include <nlohmann/json.hpp>

#include "support/command.hpp"

namespace test {

TEST_CASE("rondo-doctor reports the job once, with each rank's binding") {
  const std::string report = output_of(
      "taskset -c $(grep -oP 'Cpus_allowed_list:\\s+\\K\\d+' /proc/self/status) "
      "rondo-run -n 2 rondo-doctor");
  CHECK_THAT(report, says("launcher: RONDO_* variables") && says("transport: shm") && says("  rank 1: pid ") &&
                         says("it has more ranks than processors"));
  CHECK(report.find("checked: allreduce and broadcast") == report.rfind("checked: "));
  CHECK_THAT(output_of("rondo-doctor"), says("This is a job of one"));
  CHECK_THAT(output_of("RONDO_TRANSPORT=tcp rondo-run -n 2 rondo-doctor"), says("unset RONDO_TRANSPORT"));
  CHECK_THAT(output_of("rondo-doctor --jsno", 2), says("unknown option --jsno"));
}

TEST_CASE("rondo-doctor's JSON has a version, and tells of a job that cannot start") {
  const auto good = nlohmann::json::parse(output_of("rondo-run -n 3 rondo-doctor --json"));
  CHECK((good["format"] == "rondo-doctor" && good["version"] == 1 && good["error"].is_null()));
  CHECK(good["hosts"][0]["ranks"] == nlohmann::json{0, 1, 2});
  const auto bad = nlohmann::json::parse(output_of("RANK=1 rondo-doctor --json", 1));
  CHECK(bad["error"]["code"] == "invalid_argument");
  CHECK_THAT(bad["error"]["message"].get<std::string>(), says("WORLD_SIZE is not set"));
  CHECK(bad["hosts"].size() == 1);
}

}  // namespace test
