// What a Python test calls through ctypes, in place of a library such as CuPy. It is part of the emulated GPU module.
#include <cuda_runtime_api.h>

#include <chrono>
#include <cstddef>
#include <thread>

#pragma GCC visibility push(default)
extern "C" {

void* rondo_emulated_allocate(int device, std::size_t bytes) {
  void* address = nullptr;
  cudaSetDevice(device);
  cudaMalloc(&address, bytes);
  return address;
}

cudaStream_t rondo_emulated_stream() {
  cudaStream_t created{};
  cudaStreamCreateWithPriority(&created, cudaStreamNonBlocking, 0);
  return created;
}

// A copy that is `late` is still to come when this returns.
void rondo_emulated_copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream, bool late) {
  const auto sleep = [](cudaStream_t /*stream*/, cudaError_t /*result*/, void* /*context*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds{100});
  };
  if (late) cudaStreamAddCallback(stream, sleep, nullptr, 0);
  cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
  if (!late) cudaStreamSynchronize(stream);
}
}
#pragma GCC visibility pop
