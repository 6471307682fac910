// Data-parallel steps on GPUs: a kernel makes the gradient, rondo averages it, and a kernel applies it, all on one
// stream and with no wait between them. Without a GPU the same program runs on the CPU, and gets the same bits.
//
// CMake builds it under -DRONDO_GPU=cuda or hip. By hand, compile the engine first, and then use nvcc or hipcc:
//
//   g++ -std=c++20 -O2 -Iinclude -c cmake/compiled.cpp
//   nvcc -x cu -std=c++20 -O2 -arch=sm_80 -Iinclude -c examples/gpu_training.cpp
//   nvcc gpu_training.o compiled.o
//
//   hipcc -x hip -std=c++20 -O2 --offload-arch=gfx90a -Iinclude -c examples/gpu_training.cpp
//   hipcc --offload-arch=gfx90a gpu_training.o compiled.o
#include <cstdio>
#include <rondo/gpu_api.hpp>
#include <stdexcept>
#include <vector>

#if defined(__HIP__)
#define GPU(name) hip##name
#else
#define GPU(name) cuda##name
#endif

namespace {

constexpr unsigned weights = 1 << 20, steps = 20, block = 256;

// Each rank pulls the weights towards its own number, so together they end at the mean.
__host__ __device__ float gradient_of(float weight, int rank) { return weight - static_cast<float>(rank); }
__host__ __device__ float descended(float weight, float gradient) { return weight - (0.5F * gradient); }

// NOLINTNEXTLINE(readability-static-accessed-through-instance)
__device__ unsigned own_index() { return (blockIdx.x * blockDim.x) + threadIdx.x; }

__global__ void backward(const float* weight, float* gradient, int rank) {
  const unsigned i = own_index();
  gradient[i] = gradient_of(weight[i], rank);
}

__global__ void descend(float* weight, const float* gradient) {
  const unsigned i = own_index();
  weight[i] = descended(weight[i], gradient[i]);
}

void check(GPU(Error_t) result) {
  if (result != GPU(Success)) throw std::runtime_error{GPU(GetErrorString)(result)};
}

float train_on_gpu(const rondo::job& job, int device) {
  check(GPU(SetDevice)(device));
  rondo::gpu_communicator world{job};
  auto weight = world.allocate<float>(weights);
  auto gradient = world.allocate<float>(weights);
  rondo::device::gpu::stream stream{};
  check(GPU(StreamCreate)(&stream));
  for (unsigned step = 0; step < steps; ++step) {
    backward<<<weights / block, block, 0, stream>>>(weight.data(), gradient.data(), world.rank());
    world.on(stream).allreduce(gradient, rondo::avg);
    descend<<<weights / block, block, 0, stream>>>(weight.data(), gradient.data());
  }
  world.synchronize(stream);  // throws if a call on the stream has failed
  float first = 0;
  check(GPU(Memcpy)(&first, weight.data(), sizeof first, GPU(MemcpyDeviceToHost)));
  check(GPU(StreamDestroy)(stream));
  world.close();
  return first;
}

float train_on_cpu(const rondo::job& job) {
  rondo::communicator world{job};
  auto weight = world.allocate<float>(weights);
  auto gradient = world.allocate<float>(weights);
  for (unsigned step = 0; step < steps; ++step) {
    for (unsigned i = 0; i < weights; ++i) gradient[i] = gradient_of(weight[i], world.rank());
    world.allreduce(gradient, rondo::avg);
    for (unsigned i = 0; i < weights; ++i) weight[i] = descended(weight[i], gradient[i]);
  }
  world.close();
  return weight[0];
}

}  // namespace

int main() try {
  const rondo::job job = rondo::job::detect();
  const int gpus = rondo::device::gpu::count();
  const float weight = gpus > 0 ? train_on_gpu(job, job.rank() % gpus) : train_on_cpu(job);
  std::printf("rank %d on %s ends at %.9g\n", job.rank(), gpus > 0 ? "a GPU" : "the CPU", static_cast<double>(weight));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
