// The communicator: a thin typed class that describes each call and hands it to the engine.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <rondo/api/call_modifiers.hpp>
#include <rondo/api/job.hpp>
#include <rondo/api/shared_array.hpp>
#include <rondo/api/transports.hpp>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo {
namespace detail {
struct communicator_access;
}  // namespace detail

// Every rank must make the same collective calls in the same order. One thread at a time may use a communicator.
// The collectives, sends and receives are in api/calls.hpp, api/value_calls.hpp and api/sizing_calls.hpp.
template <transport_policy Transport, class Device = device::cpu>
class basic_communicator : public detail::calls<basic_communicator<Transport, Device>, Device, void, false> {
  using location = std::source_location;

 public:
  // Joining blocks until every rank has come.
  basic_communicator() : basic_communicator{job::detect()} {}
  explicit basic_communicator(const options& user_options) : basic_communicator{job::detect(), user_options} {}
  explicit basic_communicator(const job& which, const options& user_options = {})
      : impl_{detail::entry::join(detail::job_access::describe(which), user_options,
                                  detail::transport_factory_for<Transport>(), detail::hooks_of<Device>)} {}

  // False once it has been moved from, for a rank that a split left out, and from a `grow` with no newcomer.
  explicit operator bool() const noexcept { return impl_ != nullptr; }

  [[nodiscard]] int rank() const { return detail::entry::rank(impl()); }
  [[nodiscard]] int size() const { return detail::entry::size(impl()); }
  [[nodiscard]] int local_rank() const { return detail::entry::local_rank(impl()); }
  [[nodiscard]] int local_size() const { return detail::entry::local_size(impl()); }

  // Where this rank ran when it joined the job. All of it is unknown without <rondo/hwloc.hpp>.
  [[nodiscard]] rondo::locality locality() const { return detail::entry::locality(impl()); }

  // A few lines for people: launcher, hosts, transport and why, and whatever about the placement costs speed.
  [[nodiscard]] std::string describe() const { return detail::entry::describe(impl()); }

  // `plan().allreduce(data)` returns the stages in which that call would run. It is local, and sends nothing.
  [[nodiscard]] planned_calls<Device> plan() const { return planned_calls<Device>{impl()}; }

  [[nodiscard]] timed_calls<Device> within(duration timeout) const { return {impl(), detail::to_timeout(timeout)}; }

  // `on_completion` gets null or the failure, before the request ends, on a thread of the library's or on one that
  // waits. It must not use this communicator or wait for its requests.
  [[nodiscard]] async_calls<Device> async(std::function<void(std::exception_ptr)> on_completion = {}) const {
    return with_default_timeout().async(std::move(on_completion));
  }

  // Orders a call with a GPU stream's other work. The call returns with all its work enqueued, and `synchronize`
  // reports a failure. Until the program has been told, a call that has failed holds up the stream.
  template <std::same_as<Device> Gpu = Device>
  [[nodiscard]] stream_calls<Device> on(typename Gpu::stream stream) const {
    return with_default_timeout().on(stream);
  }

  // Waits for all work on a GPU stream. It throws as soon as the communicator has failed.
  template <std::same_as<Device> Gpu = Device>
  void synchronize(typename Gpu::stream stream) const {
    detail::entry::synchronize(impl(), stream);
  }

  [[nodiscard]] basic_batch<Device, void> batch() const { return with_default_timeout().batch(); }

  // Collective. Ranks of one color get a communicator, numbered by key and then by their present rank.
  [[nodiscard]] basic_communicator split(int color, int key = 0, location where = location::current()) const {
    return basic_communicator{impl_pointer{detail::entry::split(impl(), color, key, where)}};
  }

  // Collective among `ranks` alone, who get a communicator in that order. Any thread may call it, also after a failure.
  [[nodiscard]] basic_communicator subgroup(const std::vector<int>& ranks, const subgroup_options& given = {}) const {
    return basic_communicator{impl_pointer{detail::entry::subgroup(impl(), ranks, given)}};
  }

  // Collective among the survivors of a failure, who all get a communicator of the same ranks, in their present order.
  // It throws on a rank that has been dropped, and where too many are silent for the rest to be a majority.
  [[nodiscard]] basic_communicator shrink(location where = location::current()) {
    return basic_communicator{impl_pointer{detail::entry::shrink(impl(), where)}};
  }

  // Collective. From now on newcomers may queue, with `job::into` and the ticket that it returns. Treat that as a
  // password.
  std::string open(location where = location::current()) { return detail::entry::open(impl(), where); }

  // Collective, after `open`. The members keep their numbers, and the newcomers that are waiting follow. The result is
  // empty if there are none, which takes about as long as a barrier.
  [[nodiscard]] basic_communicator grow(location where = location::current()) {
    return basic_communicator{impl_pointer{detail::entry::grow(impl(), where)}};
  }

  // Each rank's number in the communicator that this one was split, shrunk or grown from, and `no_rank` for a newcomer.
  // Empty if there is none.
  [[nodiscard]] std::vector<int> previous_ranks() const { return detail::entry::previous_ranks(impl()); }

  // The number of the last collective that this rank has finished. The first is 1.
  [[nodiscard]] std::uint64_t last_call() const { return detail::entry::last_call(impl()); }

  // After a shrink, the least `last_call` that any survivor had in the old communicator. A rank whose later calls were
  // all refused has nothing to roll back, and gets its own `last_call`.
  [[nodiscard]] std::uint64_t last_common_call() const { return detail::entry::last_common_call(impl()); }

  // Any thread may call it.
  [[nodiscard]] statistics stats() const { return detail::entry::stats(impl()); }

  // Collective; ranks may ask for different lengths. When all ranks of a one-host job pass parts of one allocation to a
  // call, they read each other's in place.
  template <class T>
  [[nodiscard]] shared_array<T> allocate(std::size_t count, location where = location::current()) {
    detail::require_movable_bytes<T>();
    const detail::call_header header{
        .kind = detail::collective::allocate, .type = detail::datatype_of<T>, .element_size = sizeof(T)};
    return detail::array_access::make<T>(detail::entry::allocate(impl(), header, count, detail::is_gpu<Device>, where),
                                         count);
  }

  // For a wrapper that would hand a short collective to another thread. It promises to make the next collective at
  // once, and returns whether all ranks of a one-host communicator promise that within `patience`, for which it spins.
  // The call can then block, and will not wait for the other ranks' programs.
  [[nodiscard]] bool are_all_ready(duration patience) {
    return detail::entry::are_all_ready(impl(), detail::to_timeout(patience));
  }

  // Throws a failure that is already known. It does not wait.
  void check() const { detail::entry::check(impl()); }

  // Collective and optional. It throws a failure that has not been reported yet, and releases everything either way.
  void close(location where = location::current()) { detail::entry::close(impl(), where); }

  // For a binding that finds a collective's arguments bad. It takes that call's number and throws `invalid_argument`.
  [[noreturn]] void refuse(std::string_view reason, location where = location::current()) {
    detail::entry::refuse(impl(), reason, where);
  }

  // For a binding that has caught this communicator's failure in `call`, on a thread of its own, and could not pass it
  // on. It becomes an unhandled failure when the communicator ends.
  void leave_unhandled(std::string_view call) { detail::entry::leave_unhandled(impl(), call); }

  // Fails the communicator on every rank. Any thread may call it.
  void abort(std::string_view reason) { detail::entry::abort(impl(), reason); }

 private:
  friend detail::buffer_calls<basic_communicator, Device, void, false>;
  friend detail::communicator_access;

  struct deleter {
    void operator()(detail::comm_impl* comm) const { detail::entry::destroy(comm); }
  };
  using impl_pointer = std::unique_ptr<detail::comm_impl, deleter>;

  explicit basic_communicator(impl_pointer child) : impl_{std::move(child)} {}

  template <detail::collective Kind>
  [[gnu::always_inline]] void issue(const detail::arguments& args, auto /*callable*/, location where) const {
    detail::run_blocking<Device, Kind>(impl(), rank_, size_, args, where);
  }

  void issue_messages(const detail::p2p_args& receive, const detail::p2p_args& send) const {
    detail::entry::sendrecv(impl(), receive, send, detail::entry::default_timeout(impl()), detail::is_gpu<Device>);
  }

  [[nodiscard]] timed_calls<Device> with_default_timeout() const {
    return {impl(), detail::entry::default_timeout(impl())};
  }

  [[nodiscard]] detail::comm_impl& impl() const {
    if (!impl_)
      detail::fail(errc::invalid_argument,
                   "this communicator is empty; it has been moved from, split with no_color, or grown by nobody");
    return *impl_;
  }

  impl_pointer impl_;

  // Copies, which save a blocking call two calls across the compilation boundary.
  int rank_ = impl_ ? detail::entry::rank(*impl_) : 0;
  int size_ = impl_ ? detail::entry::size(*impl_) : 0;
};

using communicator = basic_communicator<transport::automatic>;

// For the C library, whose one kind of communicator makes calls on host memory and on a GPU that it meets at run time.
struct detail::communicator_access {
  template <class Transport, class Device>
  static comm_impl& impl(const basic_communicator<Transport, Device>& world) {
    return world.impl();
  }

  static communicator join(const job& which, const options& user_options, device_hooks device) {
    return communicator{communicator::impl_pointer{
        entry::join(job_access::describe(which), user_options, transport_factory_for<transport::automatic>(), device)}};
  }
};

}  // namespace rondo
