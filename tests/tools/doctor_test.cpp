#include <nlohmann/json.hpp>

#include "../../bench/doctor/slow_hosts.hpp"
#include "support/command.hpp"

namespace test {

TEST_CASE("rondo-doctor reports the job once, with each rank's binding") {
  const std::string report = output_of(
      "taskset -c $(grep -oP 'Cpus_allowed_list:\\s+\\K\\d+' /proc/self/status) "
      "rondo-run -n 2 rondo-doctor");
  CHECK_THAT(report, says("launcher: RONDO_* variables") && says("transport: shm") && says("  rank 1: pid ") &&
                         says("it has more ranks than processors"));
  CHECK_THAT(report, says("checked: allreduce and broadcast"));
  CHECK(report.find("checked: ") == report.rfind("checked: "));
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

TEST_CASE("the doctor blames a host only for slow links that their other ends do not explain") {
  using hosts = std::set<std::size_t>;
  const auto blamed = [](int count, auto is_slow) {
    nlohmann::ordered_json links;
    for (int from = 0; from < count; ++from)
      for (int to = 0; to < count; ++to)
        if (from != to) links.push_back({{"from", from}, {"to", to}, {"slow", is_slow(from, to)}});
    return doctor::slow_hosts(links);
  };
  CHECK(blamed(3, [](int from, int to) { return from == 1 || to == 1; }) == hosts{1});
  CHECK(blamed(4, [](int, int to) { return to == 3; }) == hosts{3});
  CHECK(blamed(5, [](int from, int) { return from >= 2; }) == hosts{2, 3, 4});
  CHECK(blamed(3, [](int from, int) { return from != 0; }).empty());
  CHECK(blamed(4, [](int from, int to) { return from + to == 1; }).empty());
  for (const int racks : {3, 20}) CHECK(blamed(2 * racks, [](int from, int to) { return from / 2 != to / 2; }).empty());
}

}  // namespace test
