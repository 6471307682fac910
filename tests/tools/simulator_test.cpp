#include <sstream>

#include "support/command.hpp"

namespace test {
namespace {

struct simulated {
  explicit simulated(const std::string& arguments) {
    const std::string output = output_of("rondo-simulate " + arguments);
    REQUIRE_THAT(output, says("Simulated, not measured"));
    double size = 0;
    std::istringstream{output.substr(output.rfind('\n', output.size() - 2))} >> size >> algorithm >> microseconds >>
        latency_bound >> bandwidth_bound >> time_ratio >> bytes_ratio;
  }

  std::string algorithm;
  double microseconds = 0, latency_bound = 0, bandwidth_bound = 0, time_ratio = 0, bytes_ratio = 0;
};

bool near(double value, double expected) { return std::abs((value / expected) - 1) < 0.01; }

}  // namespace

TEST_CASE("the simulator gives the times that can be worked out by hand") {
  const std::string cluster = " --latency 10 --message 2 --bandwidth 8 --fold 1000000 ";  // a byte a nanosecond
  const simulated doubling{"allreduce --hosts 8" + cluster + "8"};
  CHECK((near(doubling.microseconds, 3 * 12) && near(doubling.latency_bound, 36)));
  CHECK(near(simulated{"broadcast --hosts 5 --algorithm chain" + cluster + "8"}.microseconds, 4 * 12));
  const simulated tree{"broadcast --hosts 8 --algorithm binomial" + cluster + "1G"};
  CHECK((near(tree.microseconds, 3 * 1073742) && near(tree.bandwidth_bound, 1073742) && near(tree.bytes_ratio, 3)));
  // On either side of the size from which a direct exchange is no longer played message by message.
  for (const int hosts : {64, 66})
    CHECK(near(simulated{"allreduce --algorithm direct --hosts " + std::to_string(hosts) + cluster + "1G"}.microseconds,
               2 * 1073742.0 * (hosts - 1) / hosts));
}

TEST_CASE("in simulation the chosen allreduce is within 1.3 times the bound around 1,024 hosts") {
  const std::string arguments = std::string{"allreduce --hosts "} +
                                GENERATE("1000", "1023", "1024", "1025", "1024 --ranks-per-host 8") +
                                GENERATE(" 8", " 1G");
  INFO(arguments);
  const double ratio = simulated{arguments}.time_ratio;
  CHECK((ratio >= 1 && ratio <= 1.3));
}

TEST_CASE("the simulator prices a GPU's plans by the link that limits them") {
  const std::string slow_peers = "--gpu h100 --ranks-per-host 8 --peer-bandwidth 0.1 1G";
  const simulated one_host{"allreduce --hosts 1 " + slow_peers};
  CHECK((one_host.algorithm == "two_shot" && near(one_host.microseconds, 1.75 * 10737418) &&
         near(one_host.time_ratio, 1)));
  CHECK(near(simulated{"allgather --hosts 1 " + slow_peers}.microseconds, 0.875 * 10737418));
  CHECK(near(simulated{"allreduce --hosts 2 --bandwidth 400 " + slow_peers}.time_ratio, 1));

  // An eighth of the buffer, one and a half times, at a byte in 10 ns.
  const simulated slow_network{"allreduce --gpu h100 --hosts 4 --ranks-per-host 8 --bandwidth 0.8 1G"};
  CHECK((near(slow_network.microseconds, 1.5 * 10737418 / 8) && near(slow_network.bytes_ratio, 1)));
  CHECK(simulated{"allreduce --gpu h100 --hosts 1 --ranks-per-host 8 8"}.algorithm == "one_shot");
}

TEST_CASE("the simulator takes numbers with their units") {
  const std::string run = "rondo-simulate allreduce --hosts 4 8 1M ";
  CHECK(output_of(run + "--latency 500ns --message 1us --bandwidth 400Gbit/s --fold 8GB/s") ==
        output_of(run + "--latency 0.5 --message 1 --bandwidth 400 --fold 8"));
  CHECK_THAT(output_of(run + "--bandwidth 50GB/s", 2), says("--bandwidth takes a number"));
}

TEST_CASE("the simulator takes 16,384 ranks and names what it cannot take") {
  CHECK(near(simulated{"allreduce --hosts 2048 --ranks-per-host 8 1G"}.bytes_ratio, 1));
  const auto [arguments, complaint] = GENERATE(table<std::string, std::string>(
      {{"allreduce --hosts 2049 --ranks-per-host 8 8", "at most 16384 ranks"},
       {"allreduce --hosts 1 8", "--hosts takes a number from 2"},
       {"allreduce --hosts 2 --gpu a100 8", "h100 or mi100"},
       {"allreduce --hosts 2 --gpu h100 --ranks-per-host 17 8", "at most 16 GPUs"},
       {"allreduce --hosts 2 --gpu mi100 --ranks-per-host 8 8", "at most 4 MI100s"},
       {"allreduce --hosts 2 --gpu h100 --fold 3 8", "--fold is for"},
       {"allreduce --hosts 4", "at least one size"},
       {"scan --hosts 4 8", "name allreduce"},
       {"allreduce --hosts 4 --latency nan 8", "--latency takes a number"},
       {"allreduce --hosts 4 --algorithm chain 8", "allreduce has no algorithm chain"}}));
  CHECK_THAT(output_of("rondo-simulate " + arguments, 2), says(complaint));
}

}  // namespace test
