// The job that status.py asks: steps of some work and an allreduce, until it is killed. Rank 0 prints a line when the
// first step is over.
//
//   scale-status sleep|compute MILLISECONDS SLOW_RANK
//
// A step's work varies at random by up to 10% either way, and is 10% longer on SLOW_RANK, which is -1 for none.
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <random>
#include <rondo/api.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace {

// A fixed amount of arithmetic, so that whatever else takes the core lengthens it, as in a real program.
void compute_for_about(double milliseconds) {
  constexpr double steps_in_a_millisecond = 500'000;
  volatile std::uint64_t result = 1;
  std::uint64_t x = result;
  for (auto left = static_cast<std::uint64_t>(milliseconds * steps_in_a_millisecond); left > 0; --left)
    x = (x ^ (x >> 29)) * 0x9e3779b97f4a7c15;
  result = x;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string_view work = argc == 4 ? argv[1] : "";
  if (work != "sleep" && work != "compute") throw std::invalid_argument{"say sleep|compute MILLISECONDS SLOW_RANK"};
  rondo::communicator world;
  const double usual = std::stod(argv[2]) * (world.rank() == std::stoi(argv[3]) ? 1.1 : 1);
  std::mt19937 random{std::random_device{}()};
  std::uniform_real_distribution milliseconds{0.9 * usual, 1.1 * usual};
  std::vector<float> gradient(1024);
  for (bool first = true;; first = false) {
    if (work == "sleep") {
      std::this_thread::sleep_for(std::chrono::duration<double, std::milli>{milliseconds(random)});
    } else {
      compute_for_about(milliseconds(random));
    }
    world.allreduce(gradient);
    if (first && world.rank() == 0 && (std::puts("running") < 0 || std::fflush(stdout) != 0))
      throw std::runtime_error{"cannot write"};
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "scale-status: %s\n", error.what());
  return 1;
}
