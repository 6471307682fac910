// A backward pass that overlaps with its allreduces: a layer's gradient travels while the layers before it are worked
// out. The biases are small, so they go together in one batch. It trains twice, without overlap and with it, and both
// end with the same weights.
//
// Overlap gains where calls wait on a network, or where each rank has a core to spare.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <exception>
#include <random>
#include <rondo/api.hpp>
#include <vector>

namespace {

constexpr std::size_t layers = 8;
constexpr std::size_t width = 256;
constexpr std::size_t samples = 8;  // of each rank, in each step
constexpr int steps = 20;
constexpr float learning_rate = 0.002F / samples;

using matrix = std::vector<float>;  // in rows of `width`

matrix random_matrix(std::size_t rows, float scale, std::mt19937& random) {
  matrix m(rows * width);
  for (float& value : m) value = scale * ((static_cast<float>(random() >> 8) / (1 << 23)) - 1);
  return m;
}

// A residual layer: y = x + relu(x) W + b.
struct layer {
  matrix weights, bias = matrix(width);
  matrix weight_gradient = matrix(width * width), bias_gradient = matrix(width);
  matrix input{};

  void forward(matrix& x) {
    input = x;
    for (std::size_t s = 0; s < samples * width; s += width)
      for (std::size_t i = 0; i < width; ++i) {
        x[s + i] += bias[i];
        for (std::size_t j = 0; j < width && input[s + i] > 0; ++j) x[s + j] += input[s + i] * weights[(i * width) + j];
      }
  }

  // Turns the loss's gradient at the output into that at the input.
  void backward(matrix& gradient) {
    const matrix at_output = gradient;
    std::ranges::fill(weight_gradient, 0);
    std::ranges::fill(bias_gradient, 0);
    for (std::size_t s = 0; s < samples * width; s += width)
      for (std::size_t i = 0; i < width; ++i) {
        bias_gradient[i] += at_output[s + i];
        for (std::size_t j = 0; j < width && input[s + i] > 0; ++j) {
          weight_gradient[(i * width) + j] += input[s + i] * at_output[s + j];
          gradient[s + i] += weights[(i * width) + j] * at_output[s + j];
        }
      }
  }

  void descend() {
    for (std::size_t i = 0; i < weights.size(); ++i) weights[i] -= learning_rate * weight_gradient[i];
    for (std::size_t i = 0; i < bias.size(); ++i) bias[i] -= learning_rate * bias_gradient[i];
  }
};

void backward_pass(rondo::communicator& world, std::vector<layer>& model, matrix& gradient, bool overlap) {
  std::vector<rondo::request> pending;
  auto biases = world.async().batch();
  for (std::size_t i = model.size(); i-- != 0;) {
    layer& l = model[i];
    l.backward(gradient);
    pending.push_back(world.async().allreduce(l.weight_gradient, rondo::avg));
    biases.allreduce(l.bias_gradient, rondo::avg);
    if (!overlap) pending.back().wait();
  }
  pending.push_back(biases.run());
  for (const rondo::request& r : pending) r.wait();
}

// The model learns to give zeros. Returns its weights.
std::vector<matrix> train(rondo::communicator& world, bool overlap) {
  std::mt19937 shared{1};  // NOLINT(*-generator-seed): every rank starts from the same weights
  std::mt19937 own{static_cast<unsigned>(2 + world.rank())};
  std::vector<layer> model(layers);
  for (layer& l : model) l.weights = random_matrix(width, 0.05F, shared);

  world.barrier();
  const auto start = std::chrono::steady_clock::now();
  std::vector<float> losses(steps);
  for (float& loss : losses) {
    matrix x = random_matrix(samples, 1, own);
    for (layer& l : model) l.forward(x);
    for (const float value : x) loss += value * value / (samples * width);
    backward_pass(world, model, x, overlap);
    for (layer& l : model) l.descend();
  }
  const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
  world.allreduce(losses, rondo::avg);
  if (world.rank() == 0)
    std::printf("%-16s loss %.2f to %.2f, %.1f ms a step\n", overlap ? "with overlap" : "without overlap",
                losses.front(), losses.back(), elapsed.count() / steps);

  std::vector<matrix> weights;
  for (const layer& l : model) weights.insert(weights.end(), {l.weights, l.bias});
  return weights;
}

}  // namespace

int main() try {
  rondo::communicator world;
  const std::vector<matrix> without = train(world, false);
  const bool same = train(world, true) == without;
  if (world.rank() == 0) std::printf("the weights are %s\n", same ? "the same" : "different");
  return same ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
