// The sweep on device memory, with all calls of an iteration enqueued on one stream.
#include "../gpu_vendor.hpp"
#include "baseline.hpp"
#include "gpu_kernels.hpp"
#include "sweep.hpp"

namespace bench {
namespace {

// A host's ranks take its GPUs in turn, as in nccl-tests. With none, the communicator says so.
rondo::options on_own_gpu(const rondo::job& job, rondo::options options) {
  const int local_rank = rondo::communicator{job, options}.local_rank();
  if (const int gpus = rondo::device::gpu::count()) vendor::set_device(local_rank % gpus);
  return options;
}

class gpu_rank {
 public:
  gpu_rank(const rondo::job& job, const rondo::options& options, const flags& config)
      : world{job, on_own_gpu(job, options)},
        buffers_{world.allocate<std::byte>(2 * buffer_bytes(config))},
        baseline_{world},
        memory{buffers_.data()} {}

  [[nodiscard]] std::string describe() const { return world.describe() + baseline_.describe(); }
  [[nodiscard]] std::string baseline() const { return baseline_.name(); }
  [[nodiscard]] bool has_baseline(const call& c) const { return baseline_.can_run(c); }

  void write(std::span<std::byte> buffer, auto fill) {
    host_copy_.resize(buffer.size());
    fill(std::span{host_copy_});
    copy(buffer.data(), host_copy_.data(), host_copy_.size());
    finish();
  }

  const std::byte* read(std::span<std::byte> buffer) {
    host_copy_.resize(buffer.size());
    copy(host_copy_.data(), buffer.data(), host_copy_.size());
    finish();
    return host_copy_.data();
  }

  void run(const call& c, std::byte* in, std::byte* out, bool baseline) {
    if (baseline) return baseline_.run(c, in, out, stream_.get());
    c.run(world.on(stream_.get()), in, out,
          [&](void* to, const void* from, std::size_t bytes) { copy(to, from, bytes); });
  }

  void finish() { world.synchronize(stream_.get()); }

  rondo::gpu_communicator world;

 private:
  void copy(void* to, const void* from, std::size_t bytes) const {
    if (bytes != 0) vendor::copy(to, from, bytes, stream_.get());
  }

  rondo::shared_array<std::byte> buffers_;
  owned_stream stream_{vendor::make_stream()};
  baseline_library baseline_;
  std::vector<std::byte> host_copy_;

 public:
  std::byte* memory;
};

}  // namespace

int sweep_gpu(const rondo::job& job, const rondo::options& options, const flags& config) {
  gpu_rank rank{job, options, config};
  return sweep{rank, config}.run();
}

}  // namespace bench
