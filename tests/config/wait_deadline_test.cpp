// When a wait warns, and when it times out.
#include <rondo/config/wait_deadline.hpp>

#include "support/catch.hpp"

namespace test {

TEST_CASE("a wait warns once, at half its timeout or after a minute, and fails when it has a diagnosis") {
  using namespace std::chrono_literals;
  using rondo::detail::interval;
  using rondo::detail::stall_report;
  const auto [timeout, warning_time] = GENERATE(std::pair{10s, 5s}, std::pair{600s, 60s});
  std::vector<std::string> warnings;
  const rondo::detail::settings config{rondo::options{
      .log = "warning",
      .on_log = [&](rondo::log_level /*level*/, std::string_view line) { warnings.emplace_back(line); }}};
  const auto undecided = [](interval /*waited*/) { return std::optional<stall_report>{}; };
  const auto rank_3 = [](interval /*waited*/) { return stall_report{"slow", {rondo::errc::timeout, "too slow", {3}}}; };

  rondo::detail::wait_deadline deadline{config, timeout};
  CHECK(!deadline.check(warning_time - 1ms, rank_3));
  CHECK(!deadline.check(warning_time, undecided));
  CHECK(warnings.empty());
  CHECK(!deadline.check(warning_time, rank_3));
  CHECK(warnings.size() == 1);
  CHECK(!deadline.check(timeout - 1ms, rank_3));
  CHECK(!deadline.check(timeout, undecided));
  const std::optional<rondo::error> failure = deadline.check(timeout, rank_3);
  CHECK((failure && failure->ranks() == std::vector{3}));
  CHECK(warnings == std::vector<std::string>{"slow"});
}

TEST_CASE("a stopwatch leaves out a stop, but counts a loop whose steps are all slow") {
  using namespace std::chrono_literals;
  rondo::detail::instant now;
  const rondo::detail::stopwatch watch{now};
  const auto after = [&](int steps, rondo::detail::interval each) {
    for (int step = 0; step < steps; ++step) watch.elapsed(now += each);
    return watch.elapsed(now);
  };
  CHECK(after(20, 50ms) == 1s);
  CHECK(after(1, 10h) == 1050ms);
  CHECK(after(19, 50ms) == 2s);
  CHECK(after(1, 10h) == 2050ms);
  CHECK(after(10, 1s) == 12050ms);
}

}  // namespace test
