// Data-parallel training whose weights are the same, bit for bit, on any number of ranks.
//
// A step has eight micro-batches however many ranks there are. Each rank takes a consecutive share, which may be empty,
// and adds its gradients to an accumulator. The allreduce of the accumulators then always computes
// ((g0+g1) + (g2+g3)) + ((g4+g5) + (g6+g7)).
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <random>
#include <rondo/api.hpp>

namespace {

constexpr int micro_batches = 8;
constexpr int samples = 16;  // in a micro-batch
constexpr int steps = 2000;
constexpr float learning_rate = 1.0F / (micro_batches * samples);

// Two inputs, one hidden layer, one output. A unit has two input weights, a bias and an output weight.
constexpr std::size_t units = 16;
constexpr std::size_t output_bias = 4 * units;
constexpr std::size_t loss = output_bias + 1;  // the loss is reduced together with the gradient
using parameters = std::array<float, loss + 1>;

float uniform(std::mt19937& random) { return (static_cast<float>(random() >> 8) / (1 << 23)) - 1; }

// Is a point inside a circle? The data depends on the step and the micro-batch, never on the rank.
parameters gradient_of(const parameters& w, int step, int micro_batch) {
  std::mt19937 random{static_cast<std::uint32_t>((step * micro_batches) + micro_batch)};
  parameters gradient{};
  for (int sample = 0; sample < samples; ++sample) {
    const float x = uniform(random);
    const float y = uniform(random);
    const bool inside = (x * x) + (y * y) < 0.6F;

    std::array<float, units> hidden{};
    float score = w[output_bias];
    for (std::size_t u = 0; u < units; ++u) {
      hidden[u] = std::tanh((w[4 * u] * x) + (w[(4 * u) + 1] * y) + w[(4 * u) + 2]);
      score += w[(4 * u) + 3] * hidden[u];
    }
    const float probability = 1 / (1 + std::exp(-score));
    gradient[loss] -= std::log(inside ? probability : 1 - probability);

    const float score_gradient = probability - (inside ? 1.0F : 0.0F);
    gradient[output_bias] += score_gradient;
    for (std::size_t u = 0; u < units; ++u) {
      const float hidden_gradient = score_gradient * w[(4 * u) + 3] * (1 - (hidden[u] * hidden[u]));
      gradient[4 * u] += hidden_gradient * x;
      gradient[(4 * u) + 1] += hidden_gradient * y;
      gradient[(4 * u) + 2] += hidden_gradient;
      gradient[(4 * u) + 3] += score_gradient * hidden[u];
    }
  }
  return gradient;
}

void train(rondo::communicator& world) {
  parameters weights{};
  if (world.rank() == 0) {
    std::mt19937 random{2026};  // NOLINT(*-generator-seed): runs must be repeatable
    for (std::size_t i = 0; i < loss; ++i) weights[i] = uniform(random);
  }
  world.broadcast(weights, 0);

  const int first = world.rank() * micro_batches / world.size();
  const int end = (world.rank() + 1) * micro_batches / world.size();
  rondo::accumulator<float> mine{first, micro_batches};
  for (int step = 0; step <= steps; ++step) {
    mine.reset();
    for (int micro_batch = first; micro_batch < end; ++micro_batch) mine.add(gradient_of(weights, step, micro_batch));
    parameters gradient{};
    world.allreduce(mine, gradient);
    for (std::size_t i = 0; i < loss; ++i) weights[i] -= learning_rate * gradient[i];
    if (world.rank() == 0 && step % 400 == 0)
      std::printf("step %4d  loss %.4f\n", step, gradient[loss] / (micro_batches * samples));
  }

  if (world.rank() != 0) return;
  std::printf("weights");
  for (std::size_t i = 0; i < loss; ++i)
    std::printf("%s%08x", i % 12 == 0 ? "\n  " : " ", std::bit_cast<std::uint32_t>(weights[i]));
  std::printf("\n");
}

}  // namespace

int main() try {
  rondo::communicator world;
  train(world);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
