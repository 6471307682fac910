// The communicator: a thin typed face that describes each call and hands it to the engine.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <rondo/api/modes.hpp>
#include <rondo/api/shared_array.hpp>
#include <rondo/core/options.hpp>
#include <rondo/engine/comm/shrink.hpp>
#include <rondo/engine/comm/split.hpp>
#include <rondo/launch/job.hpp>
#include <rondo/transport/automatic.hpp>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo {

// Every rank must make the same collective calls in the same order. One thread at a time may use a communicator.
// The collectives, sends and receives are in <rondo/api/calls.hpp>.
template <transport_policy Transport, class Device = device::cpu>
class basic_communicator : public detail::calls<basic_communicator<Transport, Device>, Device, void, false> {
  using location = std::source_location;
  using driver = detail::driver<Device>;

 public:
  // Joining blocks until every rank has come.
  basic_communicator() : basic_communicator{job::detect()} {}
  explicit basic_communicator(const options& config) : basic_communicator{job::detect(), config} {}
  explicit basic_communicator(const job& which, const options& config = {})
      : comm_{new detail::comm_impl{std::make_shared<detail::job_context>(
            detail::job_access::describe(which), config, detail::transport_factory_for<Transport>, driver::is_gpu)}} {
    driver::attach(*comm_, nullptr);
    const detail::settings& settled = comm_->job()->config;
    if (rank() == 0 && settled.level >= log_level::info) settled.log(log_level::info, detail::trimmed(describe()));
  }

  // False once it has been moved from, and for a rank that a split left out.
  explicit operator bool() const noexcept { return comm_ != nullptr; }

  [[nodiscard]] int rank() const { return engine().rank(); }
  [[nodiscard]] int size() const { return engine().size(); }
  [[nodiscard]] int local_rank() const { return engine().hosts().local_rank(rank()); }
  [[nodiscard]] int local_size() const { return engine().hosts().local_size(rank()); }

  // Where this rank ran when it joined the job. All of it is unknown without <rondo/hwloc.hpp>.
  [[nodiscard]] rondo::locality locality() const { return engine().job()->near; }

  // A few lines for people: launcher, hosts, transport and why, and whatever about the placement costs speed.
  [[nodiscard]] std::string describe() const { return engine().describe(); }

  timed_calls<Device> within(duration timeout) {
    return {engine(), detail::is_positive(timeout) ? detail::to_interval(timeout) : detail::interval{}};
  }

  // `on_completion` gets null or the failure, before the request ends, on a thread of the library's or on one that
  // waits. It must not use this communicator or wait for its requests.
  async_calls<Device> async(std::function<void(std::exception_ptr)> on_completion = {}) {
    return async_calls<Device>{{&engine(), usual_timeout(), std::move(on_completion)}};
  }

  // Orders a call with a GPU stream's other work. It returns with all its work enqueued; `synchronize` tells of a
  // failure, and until the program has been told, a call that has failed holds up the stream.
  template <std::same_as<Device> Gpu = Device>
  stream_calls<Device> on(typename Gpu::stream stream) {
    return stream_calls<Device>{{.engine = &engine(), .timeout = usual_timeout(), .stream = stream}};
  }

  // Waits for all work on a GPU stream. It throws as soon as the communicator has failed.
  template <std::same_as<Device> Gpu = Device>
  void synchronize(typename Gpu::stream stream) {
    driver::synchronize(engine(), stream);
  }

  basic_batch<Device, void> batch() { return basic_batch<Device, void>{{&engine(), usual_timeout()}}; }

  // Collective. Ranks of one color get a communicator, numbered by key and then by their present rank.
  [[nodiscard]] basic_communicator split(int color, int key = 0, location where = location::current()) {
    return basic_communicator{detail::split(engine(), color, key, where, driver::attach)};
  }

  // Collective among the survivors of a failure, who all get a communicator of the same ranks, in their present order.
  // It throws on a rank that has been dropped, and where too many are silent for the rest to be a majority.
  [[nodiscard]] basic_communicator shrink(location where = location::current()) {
    return basic_communicator{detail::shrink(engine(), where, driver::attach)};
  }

  // Each rank's number in the communicator that this one was split or shrunk from. Empty if there is none.
  [[nodiscard]] std::vector<int> previous_ranks() const { return engine().parent.previous_ranks; }

  // The number of the last collective that this rank has finished. The first is 1.
  [[nodiscard]] std::uint64_t last_call() const { return engine().members()->calls.finished(); }

  // After a shrink, the least `last_call` that any survivor had in the old communicator. On a rank that had only
  // refused calls beyond that, and so has nothing to go back on, it is its own.
  [[nodiscard]] std::uint64_t last_common_call() const { return engine().parent.last_common_call; }

  // From any thread.
  [[nodiscard]] statistics stats() const { return engine().members()->calls.totals(); }

  // Collective; ranks may ask for different lengths. When all ranks of a one-host job pass parts of one allocation to a
  // call, they read each other's in place.
  template <class T>
  [[nodiscard]] shared_array<T> allocate(std::size_t count, location where = location::current()) {
    detail::require_movable_bytes<T>();
    return detail::array_access::make<T>(
        driver::allocate(
            engine(), {.kind = detail::collective::allocate, .type = detail::datatype_of<T>, .element_size = sizeof(T)},
            count, where),
        count);
  }

  // Throws a failure that is already known. It does not wait.
  void check() { engine().check_with_device(); }

  // Collective and optional. It throws a failure that has not been reported yet, and releases everything either way.
  void close(location where = location::current()) { engine().close(where); }

  // For a binding that finds a collective's arguments bad. It takes that call's number and throws `invalid_argument`.
  [[noreturn]] void refuse(std::string_view complaint, location where = location::current()) {
    engine().refuse_async(where, detail::text("a call", detail::to_string(where), ": ", complaint));
  }

  // Fails the communicator on every rank. Any thread may call it.
  void abort(std::string_view reason) { engine().abort(reason); }

 private:
  friend detail::calls<basic_communicator, Device, void, false>;

  // In a forked child the session's thread does not exist and its sockets are not ours. A session that is in use can
  // be destroyed only by `exit`, and would wait for the very call that is exiting.
  struct comm_deleter {
    void operator()(detail::comm_impl* s) const {
      if (!s->inherited() && !s->in_use()) delete s;
    }
  };

  explicit basic_communicator(std::unique_ptr<detail::comm_impl> part) : comm_{part.release()} {}

  template <detail::collective Kind>
  [[gnu::always_inline]] void issue(const detail::arguments& given, auto /*callable*/, location where) {
    driver::template run<Kind>(engine(), given, where, {});
  }

  void exchange(const detail::p2p_args& receive, const detail::p2p_args& send) {
    detail::exchange_one<Device>(engine(), {{receive}, {send}}, usual_timeout());
  }

  [[nodiscard]] detail::interval usual_timeout() const { return engine().job()->config.timeout; }

  [[nodiscard]] detail::comm_impl& engine() const {
    if (!comm_)
      detail::fail(errc::invalid_argument,
                   "this communicator is empty; it has been moved from, or split with no_color");
    return *comm_;
  }

  std::unique_ptr<detail::comm_impl, comm_deleter> comm_;
};

using communicator = basic_communicator<transport::automatic>;

}  // namespace rondo
