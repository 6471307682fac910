// rondo-fold-bench: the fold kernel's bandwidth on one GPU, beside that of the vendor's own copy.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <rondo/gpu_api.hpp>
#include <vector>

#include "arguments.hpp"
#include "gpu_vendor.hpp"

namespace {

using bench::vendor;

constexpr const char* help = R"(usage: rondo-fold-bench [SIZE]

Times the fold kernel on one GPU, beside the vendor's own copy, on buffers of SIZE bytes (256M).

  -h, --help
      --version

Example: rondo-fold-bench 64M
)";

constexpr std::size_t most_inputs = 8;

class bandwidth_meter {
 public:
  explicit bandwidth_meter(std::size_t bytes)
      : bytes_{(bytes + 255) / 256 * 256}, memory_{world_.allocate<std::byte>((most_inputs + 1) * (bytes_ + 256))} {
    std::printf("# %s", world_.describe().substr(world_.describe().find("device: ")).c_str());
    copy_ = measure(2, [&] { vendor::copy(buffer(0), buffer(1), bytes_, stream_.get()); });
    std::printf("# buffers of %zu bytes; bytes read and written, best of 5 runs of 10\n%-29s %8.1f GB/s\n", bytes_,
                "copy", copy_);
  }

  // Returns whether the result was right. Every buffer starts `offset` elements past an aligned address.
  template <class T>
  bool fold(const char* type, std::size_t count, std::size_t offset) {
    const auto elements = [&](std::size_t which) {
      return std::span{reinterpret_cast<T*>(buffer(which)) + offset, bytes_ / sizeof(T)};
    };
    std::vector<std::span<T>> inputs;
    std::vector<T> on_host(bytes_ / sizeof(T), T{1});
    while (inputs.size() < count) {
      inputs.push_back(elements(inputs.size() + 1));
      vendor::copy(inputs.back().data(), on_host.data(), bytes_, stream_.get());
    }
    const double rate = measure(count + 1, [&] { rondo::fold_on(stream_.get(), inputs, elements(0)); });
    vendor::copy(on_host.data(), elements(0).data(), bytes_, stream_.get());
    vendor::synchronize(stream_.get());
    const bool right = std::ranges::all_of(on_host, [&](float sum) { return sum == static_cast<float>(count); });
    std::printf("sum of %zu %-9s %-10s %8.1f GB/s  %3.0f%% of the copy%s\n", count, type,
                offset != 0 ? "unaligned" : "", rate, 100 * rate / copy_, right ? "" : "  WRONG");
    return right;
  }

 private:
  std::byte* buffer(std::size_t which) { return memory_.data() + (which * (bytes_ + 256)); }

  double measure(std::size_t buffers, auto enqueue) {
    constexpr int calls = 10;
    double best = 0;
    for (int run = 0; run < 5; ++run) {
      vendor::synchronize(stream_.get());
      const auto start = std::chrono::steady_clock::now();
      for (int call = 0; call < calls; ++call) enqueue();
      vendor::synchronize(stream_.get());
      const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
      best = std::max(best, static_cast<double>(calls * buffers * bytes_) / took.count());
    }
    return best;
  }

  rondo::gpu_communicator world_;
  bench::owned_stream stream_{vendor::make_stream()};
  std::size_t bytes_;
  rondo::shared_array<std::byte> memory_;
  double copy_ = 0;
};

}  // namespace

int main(int argc, char** argv) try {
  const auto operands = cli::command_line{"rondo-fold-bench", rondo::version, help}.parse(argc, argv);
  if (!operands) return 0;
  cli::limit_operands(*operands, 1);
  bandwidth_meter meter{bench::parse_size({"SIZE", operands->empty() ? "256M" : operands->front()}, 1)};
  bool right = true;
  for (const std::size_t inputs : {std::size_t{2}, std::size_t{4}, most_inputs}) {
    right &= meter.fold<float>("float", inputs, 0);
    right &= meter.fold<rondo::bfloat16>("bfloat16", inputs, 0);
  }
  right &= meter.fold<float>("float", 2, 1);
  return right ? 0 : 1;
} catch (const std::invalid_argument& problem) {
  std::fprintf(stderr, "rondo-fold-bench: %s; see rondo-fold-bench --help\n", problem.what());
  return 2;
} catch (const std::exception& problem) {
  std::fprintf(stderr, "rondo-fold-bench: %s\n", problem.what());
  return 1;
}
