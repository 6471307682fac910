// The benchmarks fold/TYPE/OPERATOR/sources/bytes, and copy/WAY/bytes.
#include <cstring>
#include <vector>

#include "suites.hpp"

namespace micro {
namespace {

template <class T>
void add_fold(const std::string& name, auto op) {
  add("fold/" + name,
      [op](benchmark::State& state) {
        const std::size_t count = static_cast<std::size_t>(state.range(1)) / sizeof(T);
        const std::vector<std::vector<T>> inputs(static_cast<std::size_t>(state.range(0)), std::vector<T>(count, T{1}));
        std::vector<T> out(count);
        for ([[maybe_unused]] const auto turn : state) {
          rondo::fold(inputs, out, op);
          benchmark::ClobberMemory();
        }
        state.SetBytesProcessed(state.iterations() * state.range(0) * state.range(1));
      })
      ->ArgNames({"sources", "bytes"})
      ->ArgsProduct({{2, 4, 16}, {256, 8 << 10, 1 << 20}});
}

// The target has another offset in its page than the source, as between a user's buffer and shared memory.
void add_copy(const std::string& name, auto copy) {
  add("copy/" + name,
      [copy](benchmark::State& state) {
        const auto bytes = static_cast<std::size_t>(state.range(0));
        const std::vector<std::byte> from(bytes, std::byte{1});
        std::vector<std::byte> to(bytes + 112);
        for ([[maybe_unused]] const auto turn : state) {
          copy(to.data() + 112, from.data(), bytes);
          benchmark::DoNotOptimize(to.data());
          benchmark::ClobberMemory();
        }
        state.SetBytesProcessed(state.iterations() * state.range(0));
      })
      ->ArgName("bytes")
      ->RangeMultiplier(16)
      ->Range(16, 64 << 20);
}

}  // namespace

void add_kernels() {
  add_fold<float>("float/sum", rondo::sum);
  add_fold<float>("float/avg", rondo::avg);
  add_fold<float>("float/max", rondo::max);
  add_fold<double>("double/sum", rondo::sum);
  add_fold<rondo::bfloat16>("bfloat16/sum", rondo::sum);
  add_fold<rondo::float16>("float16/sum", rondo::sum);
  add_fold<std::int32_t>("int32/sum", rondo::sum);
  add_copy("cached", rondo::detail::cpu::copy);
  add_copy("streamed", rondo::detail::cpu::copy_nontemporal);
  add_copy("memcpy", [](void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); });
}

}  // namespace micro
