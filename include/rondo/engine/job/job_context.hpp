// This rank's place in a job: the control thread and the transport that all its communicators share.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <rondo/engine/job/unhandled_errors.hpp>
#include <rondo/engine/p2p/shared_transport.hpp>
#include <rondo/launch/job.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/topology/hosts.hpp>
#include <rondo/trace/timeline.hpp>
#include <rondo/transport/network_registry.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class job_context final : public os::exit_listener {
 public:
  // Meets the other ranks. A job of one needs no thread or socket.
  [[gnu::cold]] job_context(job_description which, const options& given,
                            transport_factory (*transport_factory_for)(const settings&), bool has_gpu)
      : job{std::move(which)}, config{given}, recipe{transport_factory_for(config)} {
    wire::listener_set::check(config);
    if (const int problem = config.trace.value.empty() ? 0 : os::make_directories(config.trace.value))
      config.trace.refuse(text("cannot write to that directory: ", os::errno_text(problem)));
    if (given.stop.stop_requested()) fail(errc::aborted, "start-up was stopped");
    near = locate();
    if (job.size > 1) meet(has_gpu);
    std::vector<int> all(static_cast<std::size_t>(job.size));
    std::iota(all.begin(), all.end(), 0);
    world = std::make_shared<comm_state>(roster(), comm_state::whole_job, std::move(all), job.rank);
    if (!config.trace.value.empty()) open_timeline();
  }

  [[nodiscard]] const wire::peer_table* roster() const { return control ? &control->ranks() : nullptr; }

  // Collective, once `world` is enrolled: from here on a failure can be shared.
  [[gnu::cold]] void connect() {
    if (!control) return;
    control->start([this] { messages.drain(); });
    hosts = find_hosts(*control, *world);
    const std::scoped_lock guard{messages.lock};
    messages.remote = recipe.make(context_.emplace(config, *control, *world, hosts));
    transport_name = messages.remote->name();
    transport_remarks = context_access::remarks(*context_);
    link = messages.remote->costs();
    windows = messages.remote->shares_memory();
  }

  [[gnu::cold]] void enrol(const std::shared_ptr<comm_state>& members) {
    const std::scoped_lock guard{membership_};
    if (control) control->add_comm(*members);
    communicators_.push_back(members);
  }

  // The last communicator delivers what was reported as sent, and gives everything back.
  [[gnu::cold]] void withdraw(const std::shared_ptr<comm_state>& members) {
    std::unique_lock guard{membership_};
    std::erase(communicators_, members);
    if (members->health.failed()) note_lossy(*members);
    if (is_known_failure(members)) ++known_failures_;
    const bool last = communicators_.empty();
    if (last) await_delivery(*members);
    if (control) control->remove_comm(members);
    if (control && last) leave_job();
    const std::vector<unreceived_message> lost = take_unreceived();
    if (last) release();
    guard.unlock();
    report_ignored_call(*members, false);
    report(lost, false);
  }

  // As after a shrink, which discards them.
  [[gnu::cold]] void expect_lost_messages(const comm_state& members) {
    const std::scoped_lock guard{membership_};
    note_lossy(members);
  }

  // How many communicators have ended with a failure that the program knew of.
  [[nodiscard]] unsigned known_failures() const { return known_failures_.load(std::memory_order_relaxed); }

  // Once no later call can throw that failure. A program that recovers from an error on one communicator gives up the
  // calls that it had pending on the others.
  [[gnu::cold]] void report_ignored_call(comm_state& members, bool exiting) {
    const std::optional<ignored_call> call = members.health.take_ignored();
    if (!call || members.health.known_to_program()) return;
    std::unique_lock guard{membership_};
    const bool recovers =
        call->known_failures != known_failures_ || std::ranges::any_of(communicators_, is_known_failure);
    guard.unlock();
    if (!recovers || members.health.failure().cause.code() == errc::mismatch)
      unhandled_reporter{config, exiting}.ignored(members, *call);
  }

  // Leaves the job for communicators that nobody has destroyed, and frees nothing. A rank that is inside a collective
  // has not made all its calls, and the others take it for dead.
  [[gnu::cold]] void at_exit() noexcept override try {
    std::unique_lock guard{membership_, std::try_to_lock};
    if (!guard || communicators_.empty()) return;
    const std::vector<std::shared_ptr<comm_state>> all = communicators_;
    const auto in_a_call = [](const std::shared_ptr<comm_state>& g) {
      return g->calls.in_a_call() && !g->health.failed();
    };
    std::vector<unreceived_message> lost;
    if (messages.can_be_locked()) {
      await_delivery(*all.back());
      if (std::ranges::none_of(all, in_a_call)) lost = leave_with(all);
    }
    if (trace) trace->finish();
    guard.unlock();
    for (const std::shared_ptr<comm_state>& members : all) report_ignored_call(*members, true);
    report(lost, true);
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // With no goodbye, the others take this rank for dead, and do not hang.
  }

  const job_description job;
  const settings config;
  const transport_factory recipe;
  locality near;
  placement hosts;
  std::string transport_name, transport_remarks;
  transport::link_costs link;
  bool windows = false;  // the transport lets a host's ranks use them
  bool crowded = false;
  std::atomic<std::uint32_t> splits = 0;
  std::shared_ptr<comm_state> world;
  std::unique_ptr<timeline> trace;  // null unless it is asked for

 private:
  static bool is_known_failure(const std::shared_ptr<comm_state>& members) {
    return members->health.failed() && (members->health.reported || members->health.called_back);
  }

  [[gnu::cold]] void await_delivery(const comm_state& last) {
    const auto limit = [&] {
      return last.health.failed() ? comm_failure::grace_period : std::min<interval>(config.liveness, 60s);
    };
    for (const instant start = clock::now(); !messages.delivered() && clock::now() - start < limit();)
      os::sleep_for(500us);
  }

  [[gnu::cold]] void leave_job() {
    messages.drain();  // a connection that the control thread still holds may have brought a message
    control->leave();
  }

  [[gnu::cold]] std::vector<unreceived_message> leave_with(const std::vector<std::shared_ptr<comm_state>>& all) {
    for (const std::shared_ptr<comm_state>& members : all) {
      if (control) control->announce_leaving(members);
      const std::scoped_lock guard{messages.lock};
      if (messages.waiters == 0) messages.cancel(members->id);
    }
    if (control) leave_job();
    return take_unreceived();
  }

  [[gnu::cold]] void release() {
    if (const std::string problem = trace ? std::exchange(trace, {})->finish() : ""; !problem.empty())
      config.log(log_level::warning, text("the timeline in ", config.trace.value, " is incomplete: ", problem));
    const std::scoped_lock guard{messages.lock};
    messages.remote.reset();
    messages.wakeup.close();
  }

  [[gnu::cold]] void note_lossy(const comm_state& members) {
    constexpr std::size_t most = 64;
    if (lossy_.size() == most) lossy_.erase(lossy_.begin());
    lossy_.push_back(members.id);
  }

  // A communicator that has failed is expected to lose messages.
  [[gnu::cold]] std::vector<unreceived_message> take_unreceived() {
    std::vector<unreceived_message> lost = messages.take_unreceived(job.rank);
    std::erase_if(lost, [&](const unreceived_message& m) {
      const std::uint64_t id = m.label.communicator;
      const auto failed_here = [&](const std::shared_ptr<comm_state>& g) { return g->id == id && g->health.failed(); };
      return std::ranges::count(lossy_, id) != 0 || std::ranges::any_of(communicators_, failed_here);
    });
    return lost;
  }

  [[gnu::cold]] void report(const std::vector<unreceived_message>& lost, bool exiting) const {
    const unhandled_reporter reporter{config, exiting};
    while (const std::optional<silent_mismatch> found = control ? control->take_silent_mismatch() : std::nullopt)
      reporter.wrong_output(*found->comm, "a call that had returned was wrong", found->cause);
    for (const unreceived_message& m : lost) reporter.unreceived(*world, m);
  }

  [[nodiscard, gnu::cold]] locality locate() const {
    const auto find = locator.load();
    if (find == nullptr) return {};
    std::vector<std::string> names;
    for (const os::interface& i : wire::listener_set::outward_interfaces(config)) names.push_back(i.name);
    return find(names);
  }

  [[gnu::cold]] void open_timeline() {
    interval origin = wall_time();
    for (int rank = 0; control && rank < job.size; ++rank)
      origin = rank == 0 ? control->ranks()[0].join_time : std::min(origin, control->ranks()[rank].join_time);
    const std::string name = hex(control ? control->ranks().self().job.substr(0, 6) : os::random_bytes(6));
    trace = std::make_unique<timeline>(text(config.trace.value, "/rondo-", name), origin, job.rank, job.size,
                                       world->name(job.rank));
  }

  [[gnu::cold]] void meet(bool has_gpu) {
    wire::listener_set own;
    own.open_loopback(config);
    if (!job.one_host) own.open_to_other_hosts(config, near.nic, job.rendezvous_port);
    const wire::peer_info mine{
        .rank = job.rank,
        .host = os::host_name(),
        .pid = static_cast<std::uint64_t>(::getpid()),
        .nonce = os::random_bytes(wire::nonce_bytes),
        .contact = own.contact,
        .transport = recipe.name,
        .algorithms = config.forced.to_string() + config.tuning.to_string(),
        .networks = job.one_host || registered_selector == nullptr ? "" : registered_selector.load()->list_candidates(),
        .liveness = config.liveness,
        .join_time = wall_time(),
        .affinity = os::affinity_mask(),
        .shares_memory = static_cast<bool>(os::try_create_memory()),
        .has_gpu = has_gpu,
        .near = near};
    wire::peer_table ranks{job.exchange(config, mine.pack(job.size)), job.rank, job.key + config.secret};
    crowded = measure_core_contention(ranks, job.rank).oversubscribed();
    control = std::make_unique<control_thread>(config, std::move(ranks), std::move(own.sockets), messages.wakeup);
  }

  std::mutex membership_;  // guards the next two
  std::vector<std::shared_ptr<comm_state>> communicators_;
  std::vector<std::uint64_t> lossy_;  // the ids of the last that failed or were shrunk
  std::atomic<unsigned> known_failures_ = 0;
  std::optional<transport::context> context_;

 public:
  shared_transport messages;
  std::unique_ptr<control_thread> control;  // null in a job of one; last, since its thread uses the rest
};

}  // namespace rondo::detail
