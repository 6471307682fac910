#include "support/call_series.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <rondo/config/settings.hpp>
#include <string>

namespace test {
namespace {

constexpr std::size_t guard_bytes = 64;
constexpr std::byte guard{0xa5};

// memcmp is much faster under a sanitizer than a loop.
bool same(std::span<const std::byte> a, std::span<const std::byte> b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

bool is_all_guard(std::span<const std::byte> bytes) {
  return bytes.empty() || (bytes[0] == guard && same(bytes.first(bytes.size() - 1), bytes.subspan(1)));
}

}  // namespace

std::uint64_t seed() {
  const char* const value = std::getenv("TEST_SEED");
  return value != nullptr ? std::stoull(value) : 1;
}

call_buffers::call_buffers(const call_case& which, int rank, std::mt19937_64& own)
    : case_{which}, rank_{rank}, part_{which.parts[static_cast<std::size_t>(rank)]} {
  const std::size_t in = part_.input.size();
  const std::size_t out = part_.output_bytes;
  const bool in_place = which.kind == call::broadcast || (which.kind != call::alltoallv && own() % 2 == 0);
  const bool gathers = which.plain() == call::allgather || which.plain() == call::gather;
  const std::size_t first = guard_bytes + (which.what->alignment * (own() % 9));
  in_at_ = first + (in_place && gathers ? part_.offset : 0);
  out_at_ = in_place ? first + (gathers ? 0 : part_.offset)
                     : first + in + guard_bytes + (which.what->alignment * (own() % 9));
  memory_.assign(std::max(in_at_ + in, out_at_ + out) + guard_bytes, guard);
  std::copy_n(part_.input.data(), in, &memory_[in_at_]);
}

void call_buffers::verify_memory(std::string_view mode) const {
  const auto about = [&] {
    return text(mode, " call of kind ", static_cast<int>(case_.kind), ", ", case_.what->name, ", count ", case_.count,
                ", root ", case_.root, ", on rank ", rank_, ", seed ", seed());
  };
  std::size_t written = 0;
  if (part_.expected) {
    written = part_.output_bytes;
    if (const auto wrong = oracle::first_difference(case_.what->type, {&memory_[out_at_], written}, *part_.expected))
      expect(false, text("at element ", *wrong, " of the ", about()));
  }
  if (!is_unchanged(0, out_at_) || !is_unchanged(out_at_ + written, memory_.size()))
    expect(false, "that nothing but the output is written by the " + about());
}

// Before the call, the memory held the input with guard bytes on both sides.
bool call_buffers::is_unchanged(std::size_t first, std::size_t last) const {
  const auto between = [&](std::size_t from, std::size_t to) { return std::span{memory_}.subspan(from, to - from); };
  const std::size_t input_first = std::clamp(in_at_, first, last);
  const std::size_t input_last = std::clamp(in_at_ + part_.input.size(), first, last);
  if (!is_all_guard(between(first, input_first)) || !is_all_guard(between(input_last, last))) return false;
  return input_first == input_last ||
         same(between(input_first, input_last),
              std::span{part_.input}.subspan(input_first - in_at_, input_last - input_first));
}

call_series::call_series(int size, std::size_t one_in)
    : ranks_{static_cast<std::size_t>(size)}, random_{(seed() * 100) + ranks_} {
  const auto& sum = combination_of(oracle::type::f32, oracle::op::sum);
  const auto& widened = combination_of(oracle::type::bf16, oracle::op::avg);
  const auto any = [&]() -> const combination& { return combinations()[random_() % combinations().size()]; };
  for (const combination& c : combinations())
    add(cases_, call::allreduce, c, random_() % (std::size_t{4} << (random_() % 11)));
  for (int i = 0; i <= static_cast<int>(call::alltoallv_in_place); ++i) {
    const auto kind = static_cast<call>(i);
    // These are alike, so a batch fuses them.
    const std::size_t root = random_() % ranks_;
    for (const std::size_t count : {std::size_t{0}, std::size_t{1}, ranks_ - 1, ranks_ + 1})
      cases_.emplace_back(kind, widened, count, ranks_, root, random_);
    add(cases_, kind, sum, random_() % 300);
    add(cases_, kind, any(), random_() % 3000);
    add(cases_, kind, any(), random_() % (40'000 / ranks_));
    // Long enough to reuse every shared-memory slot, and to fill the executor's pipeline several times.
    const bool vector = kind < call::reduce_scatter;
    if (kind != call::barrier && (ranks_ <= 5 || kind <= call::allreduce))
      add(long_cases_, kind, sum, (vector ? 800'000 : 160'000) + (random_() % 1000));
  }
  add(long_cases_, call::allreduce, combination_of(oracle::type::e4m3, oracle::op::avg), 100'000 + (random_() % 1000));
  for (const call kind : {call::allreduce, call::reduce, call::reduce_scatter})
    add(long_cases_, kind, widened, (300'000 / (kind == call::reduce_scatter ? ranks_ : 1)) + (random_() % 1000));
  std::ranges::shuffle(cases_, random_);
  if (one_in != 1) std::ranges::shuffle(long_cases_, random_);
  for (std::vector<call_case>* const list : {&cases_, &long_cases_})
    list->erase(list->begin() + static_cast<std::ptrdiff_t>(list->size() / one_in), list->end());
}

void call_series::play(rondo::communicator& world) const {
  host_place place;
  play(world, place);
}

rondo::duration call_series::half_the_timeout() { return rondo::detail::settings{rondo::options{}}.timeout / 2; }

void call_series::add(std::vector<call_case>& list, call kind, const combination& what, std::size_t count) {
  list.emplace_back(kind, what, count, ranks_, random_() % ranks_, random_);
}

}  // namespace test
