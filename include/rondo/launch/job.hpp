// A job: which rank this is, of how many, and how to meet the others. It holds no resource, and may be joined again.
#pragma once

#include <rondo/launch/detect.hpp>
#include <rondo/launch/exchange/by_allgather.hpp>
#include <rondo/launch/exchange/by_store.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace rondo {
namespace detail {

struct job_access;

}  // namespace detail

class job {
 public:
  // The job that started this process; with no launcher, a job of one.
  [[gnu::cold]] static job detect() { return job{detail::detect_job()}; }

  // Rank 0 listens at `address`, which is host:port.
  [[gnu::cold]] static job at(std::string_view address, int rank, int size) {
    detail::check_rank_and_size(rank, size);
    return job{detail::job_at(detail::host_port::parse({"address", std::string{address}}), rank, size, "job::at")};
  }

  // Starts a rendezvous in this process, which must live until all have joined. Treat the id as a password.
  [[gnu::cold]] static std::string make_id(const options& config = {}) {
    return detail::id_servers::get().make(detail::settings{config}).to_string();
  }

  [[gnu::cold]] static job from_id(std::string_view id, int rank, int size) {
    detail::check_rank_and_size(rank, size);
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

  [[gnu::cold]] static job through(int rank, int size, const char* how, detail::peer_info_exchange exchange) {
    detail::check_rank_and_size(rank, size);
    return job{{.rank = rank, .size = size, .launcher = how, .one_host = false, .exchange = std::move(exchange)}};
  }

  detail::job_description description_;
};

struct detail::job_access {
  static job make(job_description description) { return job{std::move(description)}; }
  static const job_description& describe(const job& j) { return j.description_; }
};

}  // namespace rondo
