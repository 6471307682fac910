// A seeded series of calls that every rank of a job makes three times: blocking, async or on streams, and as one batch.
#pragma once

#include <deque>
#include <random>
#include <span>
#include <string_view>
#include <thread>
#include <vector>

#include "support/call_case.hpp"
#include "support/ranks.hpp"

namespace test {

// It is 1, unless TEST_SEED asks for other cases.
std::uint64_t seed();

// Where the buffers of a rank with no GPU lie. `gpu_place` is the same for a GPU.
struct host_place {
  static std::span<std::byte> put(oracle::bytes& values) { return values; }
  static oracle::bytes get(std::span<std::byte> data) { return {data.begin(), data.end()}; }
  static void finish() {}
  static void forget() {}
};

// One rank's buffers for one case, with guard bytes around them. Each rank draws its own alignments, and whether it
// works in place, from `own`.
class call_buffers {
 public:
  call_buffers(const call_case& which, int rank, std::mt19937_64& own, auto& place) : call_buffers{which, rank, own} {
    placed_ = place.put(memory_);
  }

  auto perform(auto&& mode) {
    const combination& c = *case_.what;
    return case_.perform(mode, rank_, {&placed_[in_at_], part_.input.size() / c.size, c.element},
                         {&placed_[out_at_], part_.output_bytes / c.size, c.element});
  }

  // Expects the oracle's bits in the output, and no change anywhere else. `mode` is for the message.
  void verify(std::string_view mode, const auto& place) {
    if (placed_.data() != memory_.data()) memory_ = place.get(placed_);
    verify_memory(mode);
  }

 private:
  call_buffers(const call_case& which, int rank, std::mt19937_64& own);

  void verify_memory(std::string_view mode) const;
  [[nodiscard]] bool is_unchanged(std::size_t first, std::size_t last) const;

  const call_case& case_;
  int rank_;
  const call_case::part& part_;
  std::size_t in_at_ = 0, out_at_ = 0;
  oracle::bytes memory_;
  std::span<std::byte> placed_;
};

class call_series {
 public:
  // It keeps one case in so many.
  explicit call_series(int size, std::size_t one_in = 1);

  void play(rondo::communicator& world) const;

  template <class Communicator, class Place>
  void play(Communicator& world, Place& place) const;

 private:
  static rondo::duration half_the_timeout();

  void add(std::vector<call_case>& list, call kind, const combination& what, std::size_t count);

  std::size_t ranks_;
  std::mt19937_64 random_;
  std::vector<call_case> cases_, long_cases_;
};

template <class Communicator, class Place>
void call_series::play(Communicator& world, Place& place) const {
  constexpr bool has_streams = requires { place.stream(); };
  std::mt19937_64 own{(seed() * 1000) + static_cast<std::size_t>(world.rank())};
  const auto pause_sometimes = [&] {
    if (own() % 64 == 0) std::this_thread::sleep_for(std::chrono::microseconds{own() % 3000});
  };
  for (const std::vector<call_case>* list : {&cases_, &long_cases_})
    for (const call_case& s : *list) {
      call_buffers buffers{s, world.rank(), own, place};
      pause_sometimes();
      const bool on_stream = has_streams && list == &long_cases_ && own() % 2 == 0;
      if constexpr (has_streams) {
        if (on_stream) buffers.perform(world.on(place.stream()));
      }
      if (!on_stream) buffers.perform(world);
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
    pause_sometimes();
    if constexpr (has_streams) {
      if (own() % 2 == 0) {
        buffers.perform(world.on(place.stream(own())));
        continue;
      }
    }
    if (own() % 32 == 0) {
      buffers.perform(world);
    } else {
      requests.push_back(buffers.perform(world.async()));
    }
  }
  for (const rondo::request& r : requests) r.wait();
  verify("async");

  fill_buffers();
  const auto filled = [&](auto batch) {
    for (call_buffers& buffers : in_flight) buffers.perform(batch);
    return batch;
  };
  const std::size_t mode = (seed() + ranks_ + static_cast<std::size_t>(world.rank())) % (has_streams ? 3 : 2);
  const rondo::duration limit = half_the_timeout();
  if (mode == 0) filled(world.batch()).run();
  if (mode == 1) filled(world.within(limit).async().batch()).run().wait();
  if constexpr (has_streams) {
    if (mode == 2) filled(world.within(limit).on(place.stream()).batch()).run();
  }
  verify("batched");
}

}  // namespace test
