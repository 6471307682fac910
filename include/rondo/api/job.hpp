// A job says which rank this process is, of how many, and how to reach the others. `spawn` starts a job on this host.
#pragma once

#include <concepts>
#include <rondo/api/entry_points.hpp>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace rondo {
namespace detail {
struct job_access;
}  // namespace detail

// It may be joined any number of times.
class job {
 public:
  // The job that started this process; with no launcher, a job of one.
  static job detect() { return job{detail::entry::detect_job()}; }

  // Rank 0 listens at `address`, which is host:port.
  static job at(std::string_view address, int rank, int size) {
    return job{detail::entry::job_at(address, rank, size)};
  }

  // Starts a rendezvous server in this process, which must live until all have joined. Treat the id as a password.
  static std::string make_id(const options& user_options = {}) { return detail::entry::make_job_id(user_options); }

  static job from_id(std::string_view id, int rank, int size) {
    return job{detail::entry::job_from_id(id, rank, size)};
  }

  // A newcomer to the running job that has given this ticket, or keeps its ticket in the file of this name. Until it is
  // admitted its rank is `no_rank` and the size 0.
  static job into(std::string_view ticket) { return job{detail::entry::job_into(ticket)}; }

  // `allgather` takes this rank's text and returns every rank's, in rank order. Each join calls it once.
  static job from_allgather(int rank, int size, detail::allgather_function allgather) {
    return job{detail::entry::job_from_allgather(rank, size, std::move(allgather))};
  }

  // `broadcast` takes this rank's text and returns rank 0's, which is a password. Each join calls it once. If all ranks
  // are on `one_host`, none listens for other hosts.
  static job from_broadcast(int rank, int size, detail::text_broadcast broadcast, bool one_host = false) {
    return job{detail::entry::job_from_broadcast(rank, size, std::move(broadcast), one_host, "job::from_broadcast")};
  }

  // `set(key, value)` overwrites; `get(key)` returns at once, with nothing for a missing key. Both handle text.
  static job from_store(int rank, int size, detail::store_setter set, detail::store_getter get) {
    return job{detail::entry::job_from_store(rank, size, std::move(set), std::move(get))};
  }

  // Moving copies, so that no job is ever empty.
  job(const job&) = default;
  job& operator=(const job&) = default;
  ~job() = default;

  [[nodiscard]] int rank() const noexcept { return handle_.rank; }
  [[nodiscard]] int size() const noexcept { return handle_.size; }

 private:
  friend detail::job_access;

  explicit job(detail::job_handle handle) : handle_{std::move(handle)} {}

  detail::job_handle handle_;
};

namespace detail {

struct job_access {
  static job make(job_handle handle) { return job{std::move(handle)}; }
  static const job_description& describe(const job& which) { return *which.handle_.description; }
};

template <class Body>
rank_body as_rank_body(Body& body) {
  return [&body](const job_handle& handle) {
    if constexpr (std::is_void_v<std::invoke_result_t<Body&, job>>) {
      body(job_access::make(handle));
      return 0;
    } else {
      return static_cast<int>(body(job_access::make(handle)));
    }
  };
}

}  // namespace detail

// Runs `body(job)` in each of `size` forked processes and waits for all. `body` may return an exit status. The result
// is 0, or the status of the first rank to fail by its own fault: 128 plus a signal, or 1 for an exception, which is
// printed.
template <std::invocable<job> Body>
int spawn(int size, Body body) {
  return detail::entry::spawn_processes(size, detail::as_rank_body(body));
}

// As `spawn`, but the ranks are threads that all call the one `body`. An exception is rethrown here.
template <std::invocable<job> Body>
int spawn_threads(int size, Body body) {
  return detail::entry::spawn_threads(size, detail::as_rank_body(body));
}

// Does what rondo would do in `exit`, and returns the status to give `_exit`: `status`, or 65 in place of 0 after a
// failure that the program was never told of. No communicator may be used afterwards.
[[nodiscard]] inline int prepare_to_exit(int status) { return detail::entry::prepare_to_exit(status); }

}  // namespace rondo
