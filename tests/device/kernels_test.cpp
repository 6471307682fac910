// The CPU's fold and copy kernels, on every instruction set that this processor has and not only the widest.
#include <cstring>
#include <numeric>

#include "support/catch.hpp"
#include "support/combinations.hpp"

namespace test {
namespace {

using rondo::detail::operand;
using rondo::detail::cpu::isa;

std::vector<isa> available_isas() {
  std::vector<isa> sets{isa::portable, isa::neon, isa::avx2, isa::avx512};
  std::erase_if(sets, [](isa set) { return !supports(set); });
  return sets;
}

// Checks two uses. First the whole fold in one call, with a second output. Then the left subtree as a partial result,
// which is folded in place into the last input.
bool kernel_is_right(const combination& c, isa set, std::size_t sources, std::size_t count) {
  std::vector<oracle::bytes> inputs(sources);
  std::vector<operand> all(sources);
  for (std::size_t i = 0; i < sources; ++i) {
    inputs[i] = oracle::random_elements(c.type, count, i + count);
    all[i].data = inputs[i].data();
  }
  const oracle::bytes expected = oracle::reduce(c.type, c.op, inputs);
  const auto right = [&](const oracle::bytes& result) { return !oracle::first_difference(c.type, result, expected); };
  const auto ranks = static_cast<int>(sources);

  oracle::bytes out(expected.size());
  oracle::bytes mirror(expected.size());
  c.kernel({.sources = all, .out = out.data(), .mirror = mirror.data(), .count = count, .ranks = ranks}, set);
  if (!right(out) || !right(mirror)) return false;
  if (sources < 3 || !std::has_single_bit(sources - 1)) return true;

  oracle::bytes left(count * c.partial_size);
  c.kernel({.sources = std::span{all}.first(sources - 1),
            .out = left.data(),
            .count = count,
            .ranks = ranks,
            .partial = true},
           set);
  const std::array halves{operand{left.data(), true}, all.back()};
  c.kernel({.sources = halves, .out = inputs.back().data(), .count = count, .ranks = ranks}, set);
  return right(inputs.back());
}

}  // namespace

TEST_CASE("the widest instruction set that the processor has is the one in use") {
  CHECK(rondo::detail::cpu::best_isa() == available_isas().back());
#if defined(__aarch64__)
  CHECK(rondo::detail::cpu::best_isa() == isa::neon);
#endif
}

TEST_CASE("every fold kernel gives the oracle's bits") {
  for (const isa set : available_isas())
    for (const combination& c : combinations())
      for (const std::size_t sources : {2U, 3U, 4U, 5U, 7U, 16U, 17U, 70U})
        for (const std::size_t count : {1U, 15U, 64U, sources < 17 ? 2131U : 291U}) {
          INFO(c.name << ", instruction set " << static_cast<int>(set) << ", " << sources << " sources of " << count);
          REQUIRE(kernel_is_right(c, set, sources, count));
        }
}

TEST_CASE("a GPU's NaN in a partial result is still a NaN after rounding") {
  constexpr std::size_t count = 75;
  const std::vector<std::uint32_t> partial(count, 0x7fffffff);
  const oracle::bytes zeros(count * 2);
  const std::array sources{operand{reinterpret_cast<const std::byte*>(partial.data()), true}, operand{zeros.data()}};
  for (const isa set : available_isas())
    for (const oracle::type type : {oracle::type::f16, oracle::type::bf16, oracle::type::e4m3, oracle::type::e5m2}) {
      const combination& c = combination_of(type, oracle::op::sum);
      oracle::bytes out(count * c.size);
      c.kernel({.sources = sources, .out = out.data(), .count = count, .ranks = 3}, set);
      oracle::bytes expected(out.size());
      const std::uint16_t nan = oracle::narrow(type, 0x7fc00000);
      for (std::size_t i = 0; i < count; ++i) std::memcpy(&expected[i * c.size], &nan, c.size);
      INFO(c.name << ", instruction set " << static_cast<int>(set));
      CHECK(!oracle::first_difference(type, out, expected));
    }
}

TEST_CASE("the copy kernels copy exactly their bytes at any alignment") {
  namespace cpu = rondo::detail::cpu;
  std::vector<std::byte> from(10'000);
  for (std::size_t i = 0; i < from.size(); ++i) from[i] = static_cast<std::byte>((i % 251) + 1);
  std::vector<std::size_t> lengths(330);
  std::iota(lengths.begin(), lengths.end(), 0);
  lengths.insert(lengths.end(), {4096, 5001, 9001});
  const auto is_exact = [&](std::size_t bytes, std::size_t offset, auto copy) {
    std::vector<std::byte> to(bytes + 140);
    std::vector<std::byte> expected = to;
    for (std::size_t i = 0; i < bytes; ++i) expected.at(offset + i) = from.at((offset * 3) + i);
    copy(&to[offset], &from[offset * 3], bytes);
    return to == expected;
  };
  for (const std::size_t bytes : lengths)
    for (std::size_t offset = 0; offset < 70; ++offset) {
      REQUIRE(is_exact(bytes, offset, cpu::copy));
      REQUIRE(is_exact(bytes, offset, cpu::copy_nontemporal));
      for (const isa set : bytes >= 64 ? available_isas() : std::vector<isa>{})
        REQUIRE(is_exact(bytes, offset, [set](auto... arguments) { cpu::run_on<cpu::copy_loop>(set, arguments...); }));
    }
}

}  // namespace test
