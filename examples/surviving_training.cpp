// Training that loses a rank and finishes on the rest, with the weights that it would have had anyway.
//
//   rondo-run -n 4 --keep-going surviving-training [RANK...]
//
// The ranks that are named kill themselves on the way, one after another; if none is named, the last does.
#include <array>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <random>
#include <rondo/api.hpp>
#include <string>
#include <utility>
#include <vector>

namespace {

constexpr int micro_batches = 24;  // in a step, however many ranks there are
constexpr int steps = 600;
constexpr float learning_rate = 0.05F / micro_batches;

using parameters = std::array<float, 4>;
constexpr parameters truth{2, -3, 0.5F, 1};

struct checkpoint {
  int step = 0;
  parameters weights{};
};

// Least squares, on data that depends on the step and the micro-batch alone.
parameters gradient_of(const checkpoint& at, int micro_batch) {
  std::mt19937 random{static_cast<std::uint32_t>((at.step * micro_batches) + micro_batch)};
  std::normal_distribution<float> normal;
  parameters input{};
  float residual = 0.1F * normal(random);
  for (std::size_t i = 0; i < input.size(); ++i) {
    input[i] = normal(random);
    residual += (at.weights[i] - truth[i]) * input[i];
  }
  for (float& x : input) x *= residual;
  return input;
}

// One collective. Every rank sums the micro-batches in the same order, so the number of ranks changes no bit.
checkpoint take_step(rondo::communicator& world, checkpoint at) {
  const auto first_of = [&](int rank) { return rank * micro_batches / world.size(); };
  std::vector<int> counts(static_cast<std::size_t>(world.size()));
  for (int rank = 0; rank < world.size(); ++rank)
    counts[static_cast<std::size_t>(rank)] = first_of(rank + 1) - first_of(rank);
  std::vector<parameters> mine;
  for (int i = first_of(world.rank()); i < first_of(world.rank() + 1); ++i) mine.push_back(gradient_of(at, i));
  std::vector<parameters> all(micro_batches);
  world.allgatherv(mine, all, counts);

  parameters gradient{};
  rondo::fold(all, gradient);
  for (std::size_t i = 0; i < gradient.size(); ++i) at.weights[i] -= learning_rate * gradient[i];
  ++at.step;
  return at;
}

void train(rondo::communicator& world, int fatal_step) {
  checkpoint now;
  checkpoint before;
  while (now.step < steps) {
    if (now.step == fatal_step) std::raise(SIGKILL);
    try {
      before = std::exchange(now, take_step(world, now));
    } catch (const rondo::error& error) {
      // Some survivors may have finished a step that others have not. Those go back.
      const std::uint64_t finished = world.last_call();
      world = world.shrink();
      if (finished > world.last_common_call()) now = before;
      if (world.rank() != 0) continue;
      std::fprintf(stderr, "%s\n", error.what());
      std::printf("going on from step %d with what were ranks", now.step);
      for (const int rank : world.previous_ranks()) std::printf(" %d", rank);
      std::printf("\n");
      std::fflush(stdout);
    }
  }
  if (world.rank() != 0) return;
  std::printf("weights");
  for (const float weight : now.weights) std::printf(" %.9g", weight);
  std::printf("\n");
}

}  // namespace

int main(int argc, char** argv) try {
  rondo::communicator world;
  std::vector<std::string> victims{argv + 1, argv + argc};
  if (victims.empty() && world.size() > 1) victims.push_back(std::to_string(world.size() - 1));
  int fatal_step = -1;
  for (int step = 0; const std::string& victim : victims) {
    step += steps / static_cast<int>(victims.size() + 1);
    if (victim == std::to_string(world.rank())) fatal_step = step;
  }
  train(world, fatal_step);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
