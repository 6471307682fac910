// A seeded series of calls that every rank of a job plays: blocking, async or on streams, or as one batch.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "support/call_case.hpp"
#include "support/ranks.hpp"

namespace test {

// TEST_SEED tries other cases.
inline std::uint64_t seed() {
  const char* const chosen = std::getenv("TEST_SEED");
  return chosen != nullptr ? std::stoull(chosen) : 1;
}

// Where the buffers of a rank with no GPU lie. `gpu_place` is the other.
struct host_place {
  static std::span<std::byte> put(oracle::bytes& values) { return values; }
  static oracle::bytes get(std::span<std::byte> data) { return {data.begin(), data.end()}; }
  static void finish() {}
  static void forget() {}
};

// One rank's buffers for one case, at odd places between marks. How a rank places them is its own business.
class call_buffers {
 public:
  call_buffers(const call_case& s, int rank, std::mt19937_64& own, auto& place)
      : case_{s}, rank_{rank}, part_{s.parts[static_cast<std::size_t>(rank)]} {
    const std::size_t in = part_.input.size();
    const std::size_t out = part_.output_bytes;
    const bool in_place = s.kind == call::broadcast || (s.kind != call::alltoallv && own() % 2 == 0);
    const bool gathers = s.plain() == call::allgather || s.plain() == call::gather;
    const std::size_t first = margin + (s.what->alignment * (own() % 9));
    in_at_ = first + (in_place && gathers ? part_.offset : 0);
    out_at_ = in_place ? first + (gathers ? 0 : part_.offset) : first + in + margin + (s.what->alignment * (own() % 9));
    memory_.assign(std::max(in_at_ + in, out_at_ + out) + margin, std::byte{0xa5});
    std::copy_n(part_.input.data(), in, &memory_[in_at_]);
    before_ = memory_;
    placed_ = place.put(memory_);
  }

  auto perform(auto&& mode) {
    const combination& c = *case_.what;
    return case_.perform(mode, rank_, {&placed_[in_at_], part_.input.size() / c.size, c.element},
                         {&placed_[out_at_], part_.output_bytes / c.size, c.element});
  }

  void verify(std::string_view mode, const auto& place) {
    if (placed_.data() != memory_.data()) memory_ = place.get(placed_);
    const std::string about =
        text(mode, " call of kind ", static_cast<int>(case_.kind), ", ", case_.what->name, ", count ", case_.count,
             ", root ", case_.root, ", on rank ", rank_, ", seed ", seed());
    if (part_.expected) {
      const std::span result{&memory_[out_at_], part_.output_bytes};
      const auto wrong = same(result, *part_.expected)
                             ? std::nullopt
                             : oracle::first_difference(case_.what->type, result, *part_.expected);
      expect(!wrong, text("at element ", wrong.value_or(0), " of the ", about));
      std::ranges::copy(result, &before_[out_at_]);
    }
    expect(same(memory_, before_), "that nothing but the output is written by the " + about);
  }

 private:
  static constexpr std::size_t margin = 64;

  // Much faster under a sanitizer than a loop.
  static bool same(std::span<const std::byte> a, std::span<const std::byte> b) {
    return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
  }

  const call_case& case_;
  int rank_;
  const call_case::part& part_;
  std::size_t in_at_, out_at_;
  oracle::bytes memory_, before_;
  std::span<std::byte> placed_;
};

class call_series {
 public:
  explicit call_series(int size) : ranks_{static_cast<std::size_t>(size)}, random_{(seed() * 100) + ranks_} {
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
      // Long enough to go round the window's slots, and for each of the executor's lanes to take several segments.
      const bool vector = kind < call::reduce_scatter;
      if (kind != call::barrier && (ranks_ <= 5 || kind <= call::allreduce))
        add(long_cases_, kind, sum, (vector ? 800'000 : 160'000) + (random_() % 1000));
    }
    for (const call kind : {call::allreduce, call::reduce, call::reduce_scatter})
      add(long_cases_, kind, widened, (300'000 / (kind == call::reduce_scatter ? ranks_ : 1)) + (random_() % 1000));
    std::ranges::shuffle(cases_, random_);
  }

  void play(rondo::communicator& world) const {
    host_place place;
    play(world, place);
  }

  void play(auto& world, auto& place) const {
    constexpr bool has_streams = requires { place.stream(); };
    std::mt19937_64 own{(seed() * 1000) + static_cast<std::size_t>(world.rank())};
    const auto dawdle = [&] {
      if (own() % 64 == 0) std::this_thread::sleep_for(std::chrono::microseconds{own() % 3000});
    };
    for (const std::vector<call_case>* list : {&cases_, &long_cases_})
      for (const call_case& s : *list) {
        call_buffers buffers{s, world.rank(), own, place};
        dawdle();
        if constexpr (has_streams) {
          list == &long_cases_&& own() % 2 == 0 ? buffers.perform(world.on(place.stream())) : buffers.perform(world);
        } else {
          buffers.perform(world);
        }
        place.finish();
        buffers.verify("blocking", place);
        place.forget();
      }

    // Now and then a rank blocks, with its earlier calls still in flight.
    std::deque<call_buffers> in_flight;
    const auto fill_buffers = [&] {
      in_flight.clear();
      place.forget();
      for (const call_case& s : cases_) in_flight.emplace_back(s, world.rank(), own, place);
    };
    const auto verify = [&](std::string_view mode) {
      place.finish();
      world.check();
      for (call_buffers& buffers : in_flight) buffers.verify(mode, place);
    };
    fill_buffers();
    std::vector<rondo::request> requests;
    for (call_buffers& buffers : in_flight) {
      dawdle();
      if constexpr (has_streams) {
        if (own() % 2 == 0) {
          buffers.perform(world.on(place.stream(own())));
          continue;
        }
      }
      own() % 32 == 0 ? buffers.perform(world) : requests.push_back(buffers.perform(world.async()));
    }
    for (const rondo::request& r : requests) r.wait();
    verify("async");

    fill_buffers();
    const auto filled = [&](auto batch) {
      for (call_buffers& buffers : in_flight) buffers.perform(batch);
      return batch;
    };
    const std::size_t mode = (seed() + ranks_ + static_cast<std::size_t>(world.rank())) % (has_streams ? 3 : 2);
    const rondo::duration limit = rondo::detail::settings{rondo::options{}}.timeout / 2;
    if (mode == 0) filled(world.batch()).run();
    if (mode == 1) filled(world.within(limit).async().batch()).run().wait();
    if constexpr (has_streams) {
      if (mode == 2) filled(world.within(limit).on(place.stream()).batch()).run();
    }
    verify("batched");
  }

 private:
  void add(std::vector<call_case>& list, call kind, const combination& what, std::size_t count) {
    list.emplace_back(kind, what, count, ranks_, random_() % ranks_, random_);
  }

  std::size_t ranks_;
  std::mt19937_64 random_;
  std::vector<call_case> cases_, long_cases_;
};

}  // namespace test
