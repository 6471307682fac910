// What the manual's snippets take for granted.
#pragma once

#include <rondo.h>

#include <cstdio>
#include <rondo/dynamic.hpp>
#include <rondo/gpu.hpp>
#include <rondo/gpu_module.hpp>
#include <rondo/hwloc.hpp>
#include <semaphore>

struct my_half {
  std::uint16_t bits;
};

namespace c_snippet {

extern rondo_communicator* world;
extern void* stream;
extern float* gradient;
extern std::uint64_t count;

}  // namespace c_snippet

namespace cpp_snippet {

using namespace std::chrono_literals;

extern rondo::communicator world;
extern std::vector<float> in, out, all, data, g, values;
extern std::vector<std::vector<float>> inputs, gradients;
extern std::vector<int> counts, in_counts, out_counts;
extern int root, to, from, tag, steps;
extern std::size_t n, c, count;
extern float loss, *gradient, *weights;
extern void *pointer, *source, *target;
extern rondo::sum_t op;
extern rondo::device::gpu::stream stream;
extern std::binary_semaphore ready;

struct state {
  int step;
};
extern state now, before;

state take_step(rondo::communicator& ranks, const state& last);
std::vector<float> gradient_of(std::uint64_t step, int part);
void backward(float* slopes);
void descend(float* point, const float* slopes);

}  // namespace cpp_snippet
