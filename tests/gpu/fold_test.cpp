// The fold kernel and the batch copy kernel, by themselves.
#include <random>

#include "support/call_series.hpp"
#include "support/gpu.hpp"

namespace test {
namespace {

constexpr std::byte untouched{0xa5};

// Puts `values` on the GPU, `offset` bytes past an aligned address and between guard bytes.
std::span<std::byte> put_at(gpu_place& place, std::size_t offset, const oracle::bytes& values) {
  oracle::bytes all(32 + offset, untouched);
  all.insert(all.end(), values.begin(), values.end());
  all.resize(all.size() + 32, untouched);
  return place.put(all).subspan(32 + offset, values.size());
}

bool marks_are_whole(const gpu_place& place, std::span<std::byte> data) {
  return place.holds(std::span{data.data() - 32, 32}, untouched) &&
         place.holds(std::span{data.data() + data.size(), 32}, untouched);
}

void launch_fold(const combination& c, const rondo::detail::fold_task& task, gpu_stream stream) {
  const auto op = rondo::detail::kernel_table<rondo::device::gpu>::find(c.element, c.operation);
  rondo::detail::gpu::launch_fold(gpu_runtime(), op, task, stream);
}

// With `split`, the sources before it and those from it on are folded first, into partial results.
void check_fold(gpu_place& place, const combination& c, std::size_t n, std::size_t count, std::size_t split,
                std::mt19937_64& random) {
  const bool alike = random() % 2 == 0;
  const std::size_t common = c.alignment * (random() % 16);
  const auto offset = [&] { return alike ? common : c.alignment * (random() % 16); };
  std::vector<oracle::bytes> inputs;
  std::vector<rondo::detail::operand> sources;
  while (inputs.size() < n) {
    inputs.push_back(oracle::random_elements(c.type, count, random()));
    sources.push_back({put_at(place, offset(), inputs.back()).data()});
  }
  const std::span out = random() % 2 == 0 ? put_at(place, offset(), oracle::bytes(count * c.size))
                                          : std::span{const_cast<std::byte*>(sources.back().data), count * c.size};
  const auto subtree = [&](std::span<const rondo::detail::operand> some) {
    if (some.size() == 1) return some[0];
    std::byte* const room =
        put_at(place, c.partial_size / c.size * offset(), oracle::bytes(count * c.partial_size)).data();
    launch_fold(c, {.sources = some, .out = room, .count = count, .partial = true}, place.stream());
    return rondo::detail::operand{room, true};
  };
  if (split != 0) sources = {subtree(std::span{sources}.first(split)), subtree(std::span{sources}.subspan(split))};
  launch_fold(c, {.sources = sources, .out = out.data(), .count = count, .ranks = static_cast<int>(n)}, place.stream());
  place.finish();
  const auto wrong = oracle::first_difference(c.type, place.get(out), oracle::reduce(c.type, c.op, inputs));
  expect(!wrong, text("at element ", wrong.value_or(0), " of ", count, " in the ", c.name, " from ", n, " inputs"));
  expect(marks_are_whole(place, out), "that nothing else is written by the " + c.name);
  place.forget();
}

}  // namespace

TEST_CASE("the fold kernel gives the oracle's bits for every type, operator and alignment", "[wide]") {
  gpu_place place;
  std::mt19937_64 random{seed()};
  for (const combination& c : combinations())
    for (const std::size_t count : {std::size_t{1}, 2 + (random() % 40), random() % 3000})
      check_fold(place, c, 1 + (random() % 9), count, 0, random);
}

TEST_CASE("the fold kernel keeps the canonical order for 1 to 64 inputs, and through partial results", "[wide]") {
  gpu_place place;
  std::mt19937_64 random{seed()};
  for (std::size_t n = 1; n <= 64; ++n)
    for (const oracle::type type : {oracle::type::f32, oracle::type::bf16, oracle::type::f16, oracle::type::e4m3}) {
      const combination& c = combination_of(type, oracle::op::avg);
      check_fold(place, c, n, 300 + n, 0, random);
      if (n > 1) check_fold(place, c, n, 300 + n, rondo::detail::left_size(n), random);
    }
}

TEST_CASE("fold_on folds on a stream, and refuses host memory and too many inputs", "[wide]") {
  gpu_place place;
  const std::vector inputs{place.filled(1001, 1e8F), place.filled(1001, -1e8F), place.filled(1001, 3.0F)};
  const auto out = place.filled(1001, 0.0F);
  rondo::fold_on(place.stream(), inputs, out, rondo::avg);
  place.finish();
  expect(place.holds(out, 1.0F));

  std::vector<float> on_host(1001);
  expect(mentions(error_from([&] { rondo::fold_on(place.stream(), inputs, on_host); }), "is in host memory"));
  expect(mentions(error_from([&] { rondo::fold_on(place.stream(), std::vector(65, out), out); }), "1 to 64 inputs"));
}

TEST_CASE("the batch copy kernel copies any lengths between any addresses") {
  gpu_place place;
  std::mt19937_64 random{seed()};
  std::vector<oracle::bytes> originals;
  std::vector<rondo::detail::copy_args> copies;
  for (std::size_t i = 0; i < 200; ++i) {
    const oracle::bytes& one =
        originals.emplace_back(oracle::random_elements(oracle::type::u8, i == 170 ? 100'001 : random() % 70, random()));
    copies.push_back({put_at(place, random() % 16, oracle::bytes(one.size())).data(),
                      put_at(place, random() % 16, one).data(), one.size()});
  }
  rondo::detail::gpu::launch_copies(gpu_runtime(), copies, vendor::properties_of(0).threads, place.stream());
  place.finish();
  for (std::size_t i = 0; i < copies.size(); ++i) {
    const std::span target{copies[i].to, copies[i].bytes};
    expect(place.get(target) == originals[i] && marks_are_whole(place, target), text("of copy ", i));
  }
}

#if !defined(ON_THE_EMULATOR)
TEST_CASE("the vendor's half type is an element") {
  static_assert(rondo::dynamic::type_of<__half> == rondo::dynamic::type::float16);
  expect_all(run_gpus(as::threads, 2, {}, [](rondo::gpu_communicator& world, gpu_place& place) {
    const auto data = place.filled(5, __float2half(1.5F));
    world.allreduce(data);
    expect(__half2float(place.get(data)[4]) == 3);
  }));
}
#endif

}  // namespace test
