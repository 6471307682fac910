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

// The rest are for tests/integration/frameworks/emulated_device.cpp.

void rondo_emulated_delay(cudaStream_t stream) {
  const auto sleep = [](cudaStream_t /*stream*/, cudaError_t /*result*/, void* /*context*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds{10});
  };
  cudaStreamAddCallback(stream, sleep, nullptr, 0);
}

void rondo_emulated_start_copy(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream);
}

void rondo_emulated_synchronize(cudaStream_t stream) { cudaStreamSynchronize(stream); }

cudaEvent_t rondo_emulated_record(cudaStream_t stream) {
  cudaEvent_t event{};
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  cudaEventRecord(event, stream);
  return event;
}

void rondo_emulated_follow(cudaStream_t stream, cudaEvent_t event) { cudaStreamWaitEvent(stream, event, 0); }
bool rondo_emulated_has_happened(cudaEvent_t event) { return cudaEventQuery(event) == cudaSuccess; }
}
#pragma GCC visibility pop
