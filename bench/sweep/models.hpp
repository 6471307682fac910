// The lengths of real models' gradients, in the order in which a backward pass yields them.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

namespace bench {

// 161 tensors with 25,557,032 elements. A convolution comes with a normalisation's scale and shift.
inline std::vector<std::size_t> resnet50() {
  std::vector<std::size_t> all;
  const auto convolution = [&](std::size_t in, std::size_t out, std::size_t side) {
    all.insert(all.end(), {in * out * side * side, out, out});
  };
  std::size_t in = 64;
  convolution(3, in, 7);
  for (std::size_t width = 64; const int blocks : {3, 4, 6, 3}) {
    for (int block = 0; block < blocks; ++block, in = 4 * width) {
      convolution(in, width, 1);
      convolution(width, width, 3);
      convolution(width, 4 * width, 1);
      if (block == 0) convolution(in, 4 * width, 1);
    }
    width *= 2;
  }
  all.insert(all.end(), {in * 1000, 1000});
  return all;
}

// The smallest one: 148 tensors with 124,439,808 elements.
inline std::vector<std::size_t> gpt2() {
  constexpr std::size_t d = 768;
  std::vector<std::size_t> all{50257 * d, 1024 * d};
  for (int layer = 0; layer < 12; ++layer)
    all.insert(all.end(), {d, d, 3 * d * d, 3 * d, d * d, d, d, d, 4 * d * d, 4 * d, 4 * d * d, d});
  all.insert(all.end(), {d, d});
  return all;
}

// Empty for another name.
inline std::vector<std::size_t> gradients_of(std::string_view model) {
  const std::vector<std::size_t> all = model == "resnet50" ? resnet50() : model == "gpt2" ? gpt2() : decltype(all){};
  return {all.rbegin(), all.rend()};
}

}  // namespace bench
