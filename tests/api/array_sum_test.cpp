// The sum and the dot product of a distributed array.
#include <cfenv>
#include <cmath>

#include "support/ranks.hpp"
#include "support/shared_parts.hpp"

namespace test {
namespace {

namespace cpu = rondo::detail::cpu;

template <class T>
constexpr oracle::type type_of = sizeof(T) == 4 ? oracle::type::f32 : oracle::type::f64;

template <class T>
oracle::bytes bytes_of(std::span<const T> values) {
  return {std::as_bytes(values).begin(), std::as_bytes(values).end()};
}

// Two arrays whose magnitudes are spread, so that any change of order shows, and the oracle's results for them.
template <class T>
struct arrays {
  arrays(std::size_t total, std::mt19937_64& random) : x(total), y(total) {
    for (std::vector<T>* each : {&x, &y})
      for (T& value : *each)
        value = std::ldexp(static_cast<T>(static_cast<std::int64_t>(random())), static_cast<int>(random() % 8) - 64);
    sum = sum_of(bytes_of<T>(x));
    dot = sum_of(oracle::reduce(type_of<T>, oracle::op::prod, {bytes_of<T>(x), bytes_of<T>(y)}));
  }

  static oracle::bytes sum_of(const oracle::bytes& terms) {
    std::vector<oracle::bytes> each;
    for (auto term = terms.begin(); term != terms.end(); term += sizeof(T)) each.emplace_back(term, term + sizeof(T));
    return each.empty() ? oracle::bytes(sizeof(T)) : oracle::reduce(type_of<T>, oracle::op::sum, each);
  }

  [[nodiscard]] bool are_results(T of_sum, T of_dot) const {
    return bytes_of<T>({&of_sum, 1}) == sum && bytes_of<T>({&of_dot, 1}) == dot;
  }

  std::vector<T> x, y;
  oracle::bytes sum, dot;
};

template <class T>
void check_kernels(std::size_t total, std::mt19937_64& random) {
  const arrays<T> all{total, random};
  const std::size_t cut = random() % total;
  for (const cpu::isa set : {cpu::isa::portable, cpu::isa::neon, cpu::isa::avx2, cpu::isa::avx512}) {
    if (!cpu::supports(set)) continue;
    cpu::range_sum<T> sum{0};
    cpu::range_sum<T> dot{0};
    for (const auto& [at, count] : {std::pair<std::size_t, std::size_t>{0, cut}, {cut, total - cut}}) {
      cpu::run_on<cpu::pairwise_loop<T, false>>(set, &sum, all.x.data() + at, all.x.data() + at, count);
      cpu::run_on<cpu::pairwise_loop<T, true>>(set, &dot, all.x.data() + at, all.y.data() + at, count);
    }
    INFO(total << " elements of " << sizeof(T) << " bytes, cut at " << cut << ", set " << static_cast<int>(set));
    CHECK(all.are_results(sum.whole(), dot.whole()));
  }
}

template <class T>
void check_on_ranks(int ranks, const rondo::options& path) {
  std::mt19937_64 random{static_cast<std::uint64_t>(ranks)};
  std::vector<std::pair<arrays<T>, std::vector<part_range>>> cases;
  for (const std::size_t total : {0U, 1U, 2U, 7U, 64U, 255U, 1000U, 1023U, 9001U})
    cases.emplace_back(arrays<T>{total, random}, random_ranges(ranks, total, random));
  INFO(name_of(path));
  require_all(run_world(as::threads, ranks, path, [&](rondo::communicator& world) {
    std::fesetround(FE_UPWARD);  // in this rank's thread, where it must change nothing
    for (const auto& [all, ranges] : cases) {
      const auto [first, count] = ranges[static_cast<std::size_t>(world.rank())];
      const std::span x = std::span{all.x}.subspan(first, count);
      const T sum = world.sum(x, first, all.x.size());
      const T dot = world.within(1min).dot(x, std::span{all.y}.subspan(first, count), first, all.x.size());
      expect(all.are_results(sum, dot), text("the oracle's bits for ", all.x.size(), " elements"));
    }
    expect(world.last_call() == 2 * cases.size(), "one number for each call");
  }));
}

}  // namespace

TEST_CASE("the kernels of sum and dot keep the canonical order on every instruction set") {
  std::mt19937_64 random{5};  // NOLINT(*-generator-seed)
  for (std::size_t total = 1; total < 30'000; total += 1 + (total / 2)) {
    check_kernels<float>(total, random);
    check_kernels<double>(total, random);
  }
}

TEST_CASE("sum and dot give the oracle's bits however the array is divided") {
  for (const int ranks : {1, 2, 8}) check_on_ranks<float>(ranks, {});
  for (const rondo::options& path : every_path()) check_on_ranks<double>(5, path);
}

TEST_CASE("elements of a sum that are missing or held twice are a mismatch that names them") {
  const int second = GENERATE(3, 6);
  const auto endings = run_world(as::threads, 2, {}, [&](rondo::communicator& world) {
    const int first = world.rank() == 0 ? 0 : second;
    std::ignore = world.sum(std::vector<double>(world.rank() == 0 ? 4 : static_cast<std::size_t>(9 - first)), first, 9);
  });
  require_all(endings, "mismatch", {0, 1});
  CHECK_THAT(endings[0].message, says("call 1, sum of 9 float64 in all at array_sum_test.cpp") &&
                                     says(second == 3 ? "two ranks have element 3;" : "no rank has elements 4 to 5;"));
}

TEST_CASE("a sum against a dot, or against another total, is a mismatch") {
  const bool dot = GENERATE(false, true);
  for (const ending& rank : run_world(as::threads, 2, {}, [&](rondo::communicator& world) {
         const std::vector<float> mine(2);
         if (world.rank() == 0) std::ignore = world.sum(mine, 0, 4);
         if (world.rank() == 1) std::ignore = dot ? world.dot(mine, mine, 2, 4) : world.sum(mine, 2, 5);
       })) {
    CHECK(rank.how == "mismatch");
    CHECK_THAT(rank.message, says("sum of 4 float32") && says(dot ? "dot of 4 float32" : "sum of 5 float32"));
  }
}

TEST_CASE("sum and dot refuse bad arguments with the cause, and take their number") {
  require_all(run_world(as::threads, 1, {}, [](rondo::communicator& world) {
    const std::vector<double> three(3, 1);
    const auto refuses = [](std::string_view words, const std::function<double()>& action) {
      const rondo::error refusal = error_from(action);
      expect(refusal.code() == errc::invalid_argument && mentions(refusal, words), refusal.what());
    };
    refuses("negative or too large", [&] { return world.sum(three, -1, 3); });
    refuses("its 3 elements from index 1 go beyond the total", [&] { return world.sum(three, 1, 3); });
    refuses("has 3 elements but the other has 2", [&] { return world.dot(three, std::array{1., 2.}, 0, 3); });
    expect(world.sum(three, 0, 3) == 3 && world.last_call() == 4);
  }));
}

}  // namespace test
