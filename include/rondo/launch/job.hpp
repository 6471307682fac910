// A job: which rank this is, of how many, and how to meet the others. It holds no resource, and may be joined again.
#pragma once

#include <array>
#include <optional>
#include <rondo/core/environment.hpp>
#include <rondo/core/placement.hpp>
#include <rondo/launch/by_address.hpp>
#include <rondo/launch/by_allgather.hpp>
#include <rondo/launch/by_id.hpp>
#include <rondo/launch/by_store.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace rondo {
namespace detail {

struct job_description {
  int rank = 0, size = 1;
  std::string launcher = "none";
  bool one_host = true;  // known for certain, so that nothing need listen beyond this host
  std::string key{};     // joins the user's secret
  card_exchange exchange{};
};

[[gnu::cold]] inline void require_place(int rank, int size) {
  if (size < 1 || size > max_ranks) fail(errc::invalid_argument, "a job has 1 to ", max_ranks, " ranks, not ", size);
  if (rank < 0 || rank >= size)
    fail(errc::invalid_argument, "a job of ", size, " has ranks 0 to ", size - 1, ", not ", rank);
}

[[gnu::cold]] inline job_description job_at(const setting& address, int rank, int size, std::string_view how) {
  const endpoint at = endpoint::parse(address);
  return {.rank = rank,
          .size = size,
          .launcher = text(how, " at ", at.spell()),
          .one_host = at.loopback().has_value(),
          .exchange = by_address(at, rank, size)};
}

[[gnu::cold]] inline job_description job_from_id(const job_id& id, int rank, int size, std::string_view how) {
  return {.rank = rank,
          .size = size,
          .launcher = std::string{how},
          .one_host = id.one_host(),
          .key = id.key,
          .exchange = by_id(id, rank, size)};
}

[[gnu::cold]] inline std::optional<job_description> job_from_variables() {
  const auto variable = [](const char* name) { return setting{name, read_variable(name).value_or("")}; };
  const std::array given{variable("RONDO_RANK"), variable("RONDO_SIZE"), variable("RONDO_RENDEZVOUS")};
  const auto& [rank_given, size_given, address] = given;
  const auto* const set = std::ranges::find_if(given, [](const setting& s) { return !s.value.empty(); });
  if (set == given.end()) return std::nullopt;
  const auto require = [&](const setting& s) {
    if (s.value.empty())
      fail(errc::invalid_argument, set->origin, " is set but ", s.origin,
           " is not; set all of RONDO_RANK, RONDO_SIZE and RONDO_RENDEZVOUS, or none");
  };
  require(rank_given);
  require(size_given);
  const std::optional<int> size = whole_number(size_given.value, 1, max_ranks);
  if (!size) size_given.refuse(text("expected a number from 1 to ", max_ranks));
  const std::optional<int> rank = whole_number(rank_given.value, 0, *size - 1);
  if (!rank) rank_given.refuse(text("expected a number from 0 to ", *size - 1));
  if (size == 1 && address.value.empty()) return job_description{.launcher = "RONDO_* variables"};
  require(address);
  return job_at(address, *rank, *size, "RONDO_* variables");
}

struct job_access;

}  // namespace detail

class job {
 public:
  // The job that started this process; with no launcher, a job of one.
  [[gnu::cold]] static job detect() { return job{detail::job_from_variables().value_or(detail::job_description{})}; }

  // Rank 0 listens at `address`, which is host:port.
  [[gnu::cold]] static job at(std::string_view address, int rank, int size) {
    detail::require_place(rank, size);
    return job{detail::job_at({.origin = "address", .value = std::string{address}}, rank, size, "job::at")};
  }

  // Starts a rendezvous in this process, which must live until all have joined. Treat the id as a password.
  [[gnu::cold]] static std::string make_id(const options& chosen = {}) {
    return detail::id_servers::get().make(detail::settings{chosen}).spell();
  }

  [[gnu::cold]] static job from_id(std::string_view id, int rank, int size) {
    detail::require_place(rank, size);
    return job{detail::job_from_id(detail::job_id::parse(id), rank, size, "job::from_id")};
  }

  // `allgather` takes this rank's text and returns every rank's, in rank order. Each join calls it once.
  [[gnu::cold]] static job from_allgather(int rank, int size, detail::allgather_function allgather) {
    if (!allgather) detail::fail(errc::invalid_argument, "job::from_allgather needs a function");
    return through(rank, size, "job::from_allgather", detail::by_allgather(rank, size, std::move(allgather)));
  }

  // `set(key, value)` overwrites; `get(key)` returns at once, with nothing for a missing key. Both handle text.
  [[gnu::cold]] static job from_store(int rank, int size, detail::store_setter set, detail::store_getter get) {
    if (!set || !get) detail::fail(errc::invalid_argument, "job::from_store needs both a set and a get function");
    return through(rank, size, "job::from_store", detail::by_store{rank, size, std::move(set), std::move(get)});
  }

  [[nodiscard]] int rank() const noexcept { return description_.rank; }
  [[nodiscard]] int size() const noexcept { return description_.size; }

 private:
  friend detail::job_access;

  explicit job(detail::job_description description) : description_{std::move(description)} {}

  [[gnu::cold]] static job through(int rank, int size, const char* how, detail::card_exchange exchange) {
    detail::require_place(rank, size);
    return job{{.rank = rank, .size = size, .launcher = how, .one_host = false, .exchange = std::move(exchange)}};
  }

  detail::job_description description_;
};

struct detail::job_access {
  static job make(job_description description) { return job{std::move(description)}; }
  static const job_description& describe(const job& j) { return j.description_; }
};

}  // namespace rondo
