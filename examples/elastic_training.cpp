// Training that loses and gains ranks, and ends with the very weights of one undisturbed process.
//
//   rondo-run -n 4 --restart --ticket-file ticket elastic-training 1000000    kill any ranks but the last
//   rondo-run -n 2 --join ticket elastic-training 1000000                     add two, from any host
//
// The argument is the number of steps. SIGUSR1 ends the training early.
#include <array>
#include <bit>
#include <cinttypes>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <random>
#include <rondo/api.hpp>
#include <string>

namespace {

constexpr int micro_batches = 12;  // in a step, however many ranks there are
constexpr int samples = 16;        // in a micro-batch

using parameters = std::array<float, 64>;

volatile std::sig_atomic_t told_to_stop = 0;

// Least squares, on data that depends on the step and the micro-batch alone.
parameters gradient_of(const parameters& weights, std::uint64_t step, int micro_batch) {
  std::mt19937_64 random{(step * micro_batches) + static_cast<unsigned>(micro_batch)};
  std::normal_distribution<float> normal;
  parameters gradient{};
  for (int sample = 0; sample < samples; ++sample) {
    parameters input{};
    float residual = 0.1F * normal(random);
    for (std::size_t i = 0; i < input.size(); ++i) {
      input[i] = normal(random);
      residual += (weights[i] - std::cos(static_cast<float>(i))) * input[i];
    }
    for (std::size_t i = 0; i < input.size(); ++i) gradient[i] += residual * input[i] / samples;
  }
  return gradient;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::uint64_t steps = argc > 1 ? std::stoull(argv[1]) : 2000;
  std::signal(SIGUSR1, [](int /*number*/) { told_to_stop = 1; });
  rondo::communicator world;
  parameters weights{};
  parameters momentum{};
  rondo::state state{world, weights, momentum};
  state.on_change = [&] {
    std::printf("step %" PRIu64 ": rank %d of %d\n", state.step, world.rank(), world.size());
    std::fflush(stdout);
  };

  state.run(steps, [&](std::uint64_t step) {
    const auto first_of = [&](int rank) { return rank * micro_batches / world.size(); };
    rondo::accumulator<float> mine{first_of(world.rank()), micro_batches};
    for (int i = first_of(world.rank()); i < first_of(world.rank() + 1); ++i) mine.add(gradient_of(weights, step, i));
    parameters gradient{};
    world.allreduce(mine, gradient, rondo::avg);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      momentum[i] = (0.9F * momentum[i]) + gradient[i];
      weights[i] -= 0.001F * momentum[i];
    }
    return world.allreduce(int{told_to_stop}, rondo::max) == 0;
  });

  std::uint64_t hash = 0;
  for (const float weight : weights) hash = (hash * 1'000'003) + std::bit_cast<std::uint32_t>(weight);
  std::printf("after %" PRIu64 " steps the weights hash to %016" PRIx64 "\n", state.step, hash);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
