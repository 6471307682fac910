// A communicator without its types: it numbers each call, hands it to the plan runner, and deals with failure.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <rondo/core/validate.hpp>
#include <rondo/engine/async/async_interface.hpp>
#include <rondo/engine/comm/describe.hpp>
#include <rondo/engine/comm/device_backend.hpp>
#include <rondo/engine/comm/parent_info.hpp>
#include <rondo/engine/plan/plan_runner.hpp>
#include <rondo/trace/comm_track.hpp>
#include <source_location>
#include <stop_token>
#include <string>
#include <utility>

namespace rondo::detail {

class comm_impl {
 public:
  // Collective: joins a job.
  [[gnu::cold]] explicit comm_impl(const std::shared_ptr<job_context>& job) : comm_impl{job, job->world} {
    guarded([&] {
      job->connect();
      set_up(*members_);
    });
    os::exit_actions::get().add(job);
  }

  // Not usable until it is set up.
  [[gnu::cold]] comm_impl(std::shared_ptr<job_context> job, std::shared_ptr<comm_state> members)
      : job_{std::move(job)},
        members_{std::move(members)},
        waiter_{job_->config, *members_, job_->control.get(), job_->crowded},
        link_{job_->messages, *members_} {
    if (job_->trace) trace_ = std::make_unique<comm_track>(*job_->trace, *members_);
    job_->enrol(members_);
    on_stop_.emplace(job_->config.user_options.stop, [this] { abort("its stop token was triggered"); });
  }

  comm_impl(const comm_impl&) = delete;
  comm_impl& operator=(const comm_impl&) = delete;
  [[gnu::cold]] ~comm_impl() {
    members_->destroyed = true;
    try {
      if (!closed_) leave();
    } catch (...) {  // NOLINT(bugprone-empty-catch)
      // With no goodbye, the others take this rank for dead, and do not hang.
    }
  }

  [[gnu::cold]] void set_up(const comm_state& caller) {
    hosts_ = job_->hosts.subset(members_->members());
    plans_ = std::make_unique<plan_runner>(*job_, hosts_, link_, waiter_, caller);
    groups_ = plans_->groups();
  }

  [[nodiscard]] int rank() const { return members_->rank; }
  [[nodiscard]] int size() const { return members_->size; }
  [[nodiscard]] bool inherited() const { return fork_guard_.inherited(); }

  // Whether a call is running that the destructor cannot wait for, as when an operator, a callback or a signal handler
  // calls `exit`.
  [[nodiscard, gnu::cold]] bool in_use() const {
    if (in_a_message.load(std::memory_order_relaxed) || (async_queue && async_queue->runs_on_this_thread()))
      return true;
    return !async_ahead_ && !spent_ && members_->calls.in_a_call();
  }

  [[nodiscard]] const placement& hosts() const { return hosts_; }
  [[nodiscard]] const std::shared_ptr<job_context>& job() const { return job_; }
  [[nodiscard]] const std::shared_ptr<comm_state>& members() const { return members_; }
  [[nodiscard]] comm_track* trace() const { return trace_.get(); }
  [[nodiscard]] plan_runner& plans() const { return *plans_; }
  [[nodiscard]] unsigned aborts() const { return aborts_; }
  [[nodiscard]] comm_endpoint& link() { return link_; }
  [[nodiscard]] const wait_context& usual_watch() const { return waiter_; }

  // The most bytes that a buffer in a batch may have and still be fused.
  [[nodiscard]] std::uint64_t fusion_limit() const { return plans_ ? plans_->fusion_limit() : 0; }

  [[nodiscard]] std::string describe() const {
    return detail::describe(*job_, *members_, hosts_, groups_) + (device ? device->describe() : "");
  }

  // The stages that a call would run, one to a line. It is local, and sends nothing.
  [[nodiscard]] std::string describe_plan(const coll_args& args) const {
    require_open();
    return plans_->describe(args, device ? call_source::gpu : call_source::host);
  }

  // A blocking call. Inlined up to the plan runner, so that it is checked, hashed and recorded mostly at compile time.
  template <collective Kind>
  [[gnu::always_inline]] void run(const arguments& given, std::source_location where, arg_error known = {}) {
    drain_async();
    call_header made = make_header(Kind, given, rank(), size());
    coll_args task = make_args(made, given, rank());
    if (const arg_error found = known ? known : validate(made, task, given, rank(), size()))
      refuse(made, where, explain(found));
    perform(made, where, task.all_bytes(size()), [&] { dispatch<Kind>(task); });
  }

  // Earlier collectives take effect first.
  [[gnu::always_inline]] void drain_async() {
    if (closed_ || async_ahead_ || fork_guard_.inherited()) [[unlikely]]
      catch_up();
  }

  [[gnu::always_inline]] void perform(call_header made, std::source_location where, std::uint64_t bytes, auto action) {
    if (members_->health.failed() || members_->calls.in_a_call()) [[unlikely]]
      admit(made.kind, made.root);
    members_->calls.begin(made, where, bytes);
    const comm_track::slice traced{trace_.get()};
    guarded(action);
    members_->calls.end();
  }

  // For buffers in host memory.
  template <collective Kind>
  void dispatch(const coll_args& task) {
    plans_->run<Kind>(task);
  }

  [[gnu::always_inline]] void guarded(auto action) {
    try {
      action();
    } catch (const std::exception& problem) {
      fail_locally(problem);
      throw;
    } catch (...) {
      fail_locally(std::runtime_error{"it was interrupted inside a call"});
      throw;
    }
  }

  // Runs collectives on other terms than the communicator's own. It must be their turn.
  void with_wait_options(wait_options options, auto action) {
    struct restorer {
      wait_options &now, usual;
      ~restorer() { now = usual; }
    } const restore{waiter_.options, std::exchange(waiter_.options, options)};
    action();
  }

  // For a wait beside the collectives.
  [[nodiscard]] wait_context watch(wait_options options) const {
    return {job_->config, *members_, job_->control.get(), job_->crowded, options};
  }

  // A refused call still takes its number, or this rank's next call would pair up with the others' present one.
  [[gnu::cold]] void skip(std::source_location where) {
    perform({.kind = collective::refused}, where, 0, [] {});
    if (size() > 1 && ++refusals_ % call_history::refusals_between == 0) job_->control->announce_calls(*members_);
  }

  [[noreturn, gnu::cold, gnu::noinline]] void refuse(call_header made, std::source_location where,
                                                     const std::string& why) {
    skip(where);
    reject(text("call ", members_->calls.made(), ", ", to_string(made, where), ": ", why));
  }

  // For a call that would have returned early. It takes its number in turn, without waiting for that.
  [[noreturn, gnu::cold]] void refuse_async(std::source_location where, std::string_view complaint) {
    require_open();
    if (async_ahead_) predict_signature({.kind = collective::refused});
    async_ahead_ ? async_queue->skip(where) : skip(where);
    reject(complaint);
  }

  [[noreturn, gnu::cold]] void reject(std::string_view complaint) {
    refused_at = (async_ahead_ ? predicted_ : members_->calls.current()).number;
    throw error{last_refusal.emplace(errc::invalid_argument, text("rank ", rank(), " refused ", complaint),
                                     std::vector{rank()})};
  }

  // Ranks may ask for different lengths, so the length is not part of the call.
  [[gnu::cold]] os::mapping allocate(const call_header& made, std::uint64_t count, std::source_location where) {
    drain_async();
    if (count > os::memory_and_swap() / made.element_size)
      refuse(made, where,
             text(count, " elements exceed this host's ", os::memory_and_swap() >> 20, " MiB of memory and swap"));
    const std::size_t bytes = count * made.element_size;
    os::mapping memory;
    perform(made, where, 0, [&] {
      memory = plans_->allocate(bytes);
      if (!memory) memory = os::map_private(std::max<std::size_t>(bytes, 1));
    });
    return memory;
  }

  // For the user, who may have seen a stream fail.
  void check_with_device() {
    require_open();
    if (device) device->probe();
    check();
  }

  // With `only_receives`, for messages that a lost rank may have sent before it went.
  void check(bool only_receives = false) {
    require_open();
    if (device) device->audit();
    const comm_health& state = members_->health;
    if (state.failed() && (spent_ || !only_receives || state.failure().cause.code() != errc::peer_lost)) report();
  }

  [[gnu::cold]] void close(std::source_location where) {
    if (fork_guard_.inherited()) require_open();
    if (closed_) return;
    std::exception_ptr failure;
    try {
      if (async_queue) async_queue->finish_all();
      if (device && !members_->health.reported) check_with_device();
      if (!members_->health.reported)
        perform({.kind = collective::close}, where, 0, [&] {
          if (device) device->unmap_peers();
          dispatch<collective::barrier>({});
        });
    } catch (...) {
      failure = std::current_exception();
    }
    leave();
    if (failure) std::rethrow_exception(failure);
  }

  // These two from any thread. The first is the program's own doing, and the second the library's.
  [[gnu::cold]] void abort(std::string_view reason) {
    if (fork_guard_.inherited()) require_open();
    members_->health.aborted_by_program = true;
    abort_internally(reason);
  }

  [[gnu::cold]] void abort_internally(std::string_view reason) {
    ++aborts_;
    declare_failure({errc::aborted, text(members_->name(rank()), " aborted: ", reason.substr(0, 1000)), {rank()}});
  }

  void require_open() const {
    if (fork_guard_.inherited())
      fail(errc::invalid_argument, "this communicator belongs to the process that forked this one");
    if (closed_) fail(errc::invalid_argument, "this communicator is closed");
  }

  // From now on collectives are made before they run, until the next one that blocks.
  void mark_async() {
    if (!std::exchange(async_ahead_, true)) predicted_ = members_->calls.current();
  }

  // The signature that a call will have when its turn comes. It must be told of each that is made while behind.
  std::uint64_t predict_signature(const call_header& made) {
    return (predicted_ = next_sequence(predicted_, made)).signature;
  }

  parent_info parent;
  std::optional<error> last_refusal;
  std::uint64_t refused_at = 0;                  // how many collectives had been made then
  std::atomic<bool> in_a_message = false;        // a blocking one
  std::shared_ptr<async_interface> async_queue;  // null until the first async call
  os::mapping fusion_space;                      // and until the first fused one
  std::unique_ptr<device_backend> device;        // null for host memory

  // A failure that a thread meets while this is set goes to a request, and not yet to the user.
  static inline thread_local bool for_a_request = false;

 private:
  [[gnu::noinline]] void catch_up() {
    require_open();
    async_queue->finish_collectives();
    async_ahead_ = false;
  }

  [[gnu::cold]] void leave() {
    if (device) device->settle();
    const bool streams_ignored = device && std::uncaught_exceptions() == 0 && device->has_unreported_failure();
    if (streams_ignored) members_->health.note_ignored({"call on a stream", true, job_->known_failures()});
    if (async_queue) async_queue->shut_down();
    closed_ = true;
    on_stop_.reset();
    link_.cancel_all();
    if (trace_ && members_->health.failed()) trace_->fail(members_->health.failure().cause);
    trace_.reset();
    job_->withdraw(members_);
    plans_.reset();
    device.reset();
  }

  // The others must hear of whatever ends a call here, the user's own exceptions too.
  [[gnu::cold]] void fail_locally(const std::exception& problem) {
    spent_ = true;
    if (!for_a_request) members_->health.reported = true;
    if (plans_) plans_->revoke();
    declare_failure(members_->as_own_failure(problem));
    if (trace_) trace_->fail(members_->health.failure().cause);
    link_.cancel_all();
  }

  [[gnu::cold]] void declare_failure(const error& cause) const {
    watch({}).declare_failure({cause, members_->calls.finished()});
    job_->messages.wakeup.notify_all();
  }

  // After a failure, a rank may still fetch what the others sent before it. A call beside another must touch nothing
  // that the other uses.
  [[gnu::cold]] void admit(collective kind, int root) {
    if (!spent_ && members_->calls.in_a_call()) {
      abort_internally(
          "it began a collective while another was under way; one thread at a time may use a communicator");
      throw error{members_->health.failure().cause};
    }
    const bool spared = members_->calls.made() < members_->health.failure().last_safe_call;
    if (spent_ || !spared || !receives_from_earlier_callers(kind, root, rank())) report();
  }

  [[noreturn, gnu::cold]] void report() {
    fail_locally(members_->health.failure().cause);
    throw error{members_->health.failure().cause};
  }

  std::shared_ptr<job_context> job_;
  std::shared_ptr<comm_state> members_;
  os::fork_guard fork_guard_;
  bool closed_ = false, async_ahead_ = false;
  std::atomic<bool> spent_ = false;
  std::atomic<unsigned> aborts_ = 0;
  std::unique_ptr<comm_track> trace_;  // null unless there is a timeline
  std::uint64_t refusals_ = 0;
  call_sequence predicted_;
  wait_context waiter_;
  comm_endpoint link_;
  placement hosts_;
  locality_groups groups_;
  std::unique_ptr<plan_runner> plans_;  // null before set-up and after leaving
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
};

}  // namespace rondo::detail
