// Defines the entry points behind rondo::job, spawn and prepare_to_exit, which api/entry_points.hpp declares.
#pragma once

#include <rondo/api/entry_points.hpp>
#include <rondo/launch/detect.hpp>
#include <rondo/launch/exchange/by_allgather.hpp>
#include <rondo/launch/exchange/by_store.hpp>
#include <rondo/launch/spawn.hpp>
#include <string>
#include <string_view>
#include <utility>

namespace rondo::detail {

// A job whose ranks exchange their addresses through the user's own functions.
inline job_handle job_through(int rank, int size, const char* launcher, peer_info_exchange exchange) {
  check_rank_and_size(rank, size);
  return make_job_handle({.rank = rank,
                          .size = size,
                          .launcher = launcher,
                          .one_host = false,
                          .exchange = std::move(exchange),
                          .meets_in_public = true});
}

inline job_handle entry::detect_job() { return make_job_handle(detail::detect_job()); }

inline job_handle entry::job_at(std::string_view address, int rank, int size) {
  check_rank_and_size(rank, size);
  return make_job_handle(detail::job_at(host_port::parse({"address", std::string{address}}), rank, size, "job::at"));
}

inline std::string entry::make_job_id(const options& user_options) {
  return id_servers::get().make(settings{user_options}).to_string();
}

inline job_handle entry::job_from_id(std::string_view id, int rank, int size) {
  check_rank_and_size(rank, size);
  return make_job_handle(detail::job_from_id(job_id::parse(id), rank, size, "job::from_id"));
}

inline job_handle entry::job_into(std::string_view ticket) {
  return make_job_handle(detail::job_into({"job::into's argument", std::string{ticket}}));
}

inline job_handle entry::job_from_allgather(int rank, int size, allgather_function allgather) {
  if (!allgather) fail(errc::invalid_argument, "job::from_allgather needs a function");
  return job_through(rank, size, "job::from_allgather", by_allgather(rank, size, std::move(allgather)));
}

inline job_handle entry::job_from_broadcast(int rank, int size, text_broadcast broadcast, bool one_host,
                                            const char* launcher) {
  if (!broadcast) fail(errc::invalid_argument, "job::from_broadcast needs a function");
  check_rank_and_size(rank, size);
  const auto send = [broadcast = std::move(broadcast)](const settings& /*chosen*/, const std::string& id) {
    return broadcast(id);
  };
  return make_job_handle({.rank = rank,
                          .size = size,
                          .launcher = launcher,
                          .one_host = one_host,
                          .exchange = by_broadcast(rank, size, one_host, send)});
}

inline job_handle entry::job_from_store(int rank, int size, store_setter set, store_getter get) {
  if (!set || !get) fail(errc::invalid_argument, "job::from_store needs both a set and a get function");
  return job_through(rank, size, "job::from_store", by_store{rank, size, std::move(set), std::move(get)});
}

inline int entry::spawn_processes(int size, const rank_body& body) { return run_as_processes(size, body); }

inline int entry::spawn_threads(int size, const rank_body& body) { return run_as_threads(size, body); }

inline int entry::prepare_to_exit(int status) { return os::exit_actions::get().run(status); }

}  // namespace rondo::detail
