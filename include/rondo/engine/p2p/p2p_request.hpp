// Posts sends and receives, and waits for them. They are matched by peer and tag, apart from the collectives, and take
// no call number.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <rondo/config/wait_deadline.hpp>
#include <rondo/engine/comm/comm_impl.hpp>
#include <rondo/engine/p2p/message_watch.hpp>
#include <rondo/engine/p2p/peer_left_check.hpp>
#include <span>
#include <string>
#include <vector>

namespace rondo::detail {

// If any of its functions throws, the communicator's transfers must be cancelled before the pairs are destroyed.
class p2p_request {
 public:
  p2p_request(comm_impl& comm, std::span<p2p_pair> pairs) : owner_{comm}, pairs_{pairs} {}

  void post() const {
    for (p2p_pair& p : pairs_) {
      const buffer_view data = p.send.args.data;
      if (p.send.packed && p.send.args.peer != no_rank) p.send.packed->pack();
      if (p.in_place() && !p.on_device)
        p.send.copy.assign(data.bytes(), data.bytes() + (data.count * data.element_size));
      if (owner_.trace() != nullptr) p.posted = clock::now();
      const std::span<transport::transfer> receive = address(p.receive);
      const std::span<transport::transfer> send = address(p.send);
      if (p.on_device) continue;
      if (p.is_open_ended() && !owner_.matcher)
        owner_.matcher = std::make_unique<receive_matcher>(owner_.endpoint(), *owner_.state());
      if (owner_.matcher) {
        if (!receive.empty()) owner_.matcher->post(p.receive);
        owner_.endpoint().post({}, send);
      } else if (owner_.device) {
        owner_.device->post_from_host(p);
      } else {
        owner_.endpoint().post(receive, send);
      }
    }
    if (!pairs_.empty() && pairs_[0].on_device) pairs_[0].on_device->post(pairs_);
  }

  // Takes back the first receive, unless a message has matched it.
  [[nodiscard]] bool withdraw() const {
    p2p_op& op = pairs_[0].receive;
    bool withdrawn = false;
    owner_.endpoint().with_lock([&] {
      withdrawn = (owner_.matcher && owner_.matcher->withdraw(op)) ||
                  (!op.args.is_open_ended() && owner_.endpoint().withdraw(op.item));
      if (withdrawn) op.end_without_message();
    });
    return withdrawn;
  }

  // Says whether the program is waiting for the open-ended receives, which then fail if their peers have left.
  void set_awaited(bool awaited) const {
    if (std::ranges::none_of(pairs_, &p2p_pair::is_open_ended)) return;
    owner_.endpoint().with_lock([&] {
      for (p2p_pair& p : pairs_) p.receive.is_awaited = awaited;
    });
  }

  // A blocking wait probes its own peers, and fails at once on a message to itself, since no other call can be made
  // meanwhile. For `async` messages the progress thread probes, and the program may yet post the other half.
  void wait(wait_options options, bool async) {
    wait_context waiter = owner_.make_waiter(options);
    waiter.on_stall = [&](interval waited) { check_stall(waiter, waited, async); };
    const message_wait_guard listed{asleep_, owner_};
    if (!options.background) set_awaited(true);
    owner_.endpoint().await(
        waiter, [&] { return watch_.poll(); }, [&] { return watch_.steps(); }, [&] { return awaits_lost_rank(); });
    if (watch_.broken != nullptr) throw_broken(waiter, *watch_.broken);
  }

  // For `wait_any`: waits until `any_has_ended`, with these messages' timeout. `all_steps` counts the progress of all
  // the awaited messages, and `peers` lists their peers. The functions run under the transport's lock.
  void wait_among(interval timeout, auto any_has_ended, auto all_steps, std::vector<int> peers) {
    peers_ = std::move(peers);
    wait_context waiter = owner_.make_waiter({timeout});
    waiter.on_stall = [&](interval waited) {
      if (owner_.device) owner_.device->check_gpu_fault();
      if (watch_.awaited != nullptr) check_stall(waiter, waited, true);
    };
    const message_wait_guard listed{asleep_, owner_};
    const auto ready = [&] {
      watch_.poll();
      return any_has_ended();
    };
    owner_.endpoint().await(waiter, ready, all_steps, [&] { return awaits_lost_rank(); });
  }

  // Applies the timeout to messages on a stream, for which no thread waits. Call it now and then. They make their first
  // step when the stream reaches them, and until then no peer is late.
  void check_timeout(interval timeout) {
    std::uint32_t steps_now = 0;
    owner_.endpoint().with_lock([&] {
      watch_.poll();
      steps_now = watch_.steps();
    });
    if (std::exchange(steps_seen_, steps_now) != steps_now) stalled_ = stopwatch{};
    if (watch_.awaited != nullptr && steps_now != 0)
      check_stall(owner_.make_waiter({.timeout = timeout, .background = true}), stalled_.elapsed(), true);
  }

  // Gives the program what has been received. Call it once, when all have ended without a failure.
  void deliver() const {
    for (const p2p_pair& p : pairs_) {
      const p2p_op& op = p.receive;
      if (op.args.result == nullptr && !op.packed) continue;
      const received got = describe_received(op);
      if (op.packed) op.packed->unpack(got.bytes);
      if (op.args.result != nullptr) *op.args.result = got;
    }
  }

  // Adds them to the timeline. Call it once, when all have ended.
  void record() const {
    if (owner_.trace() == nullptr) return;
    for (const p2p_pair& p : pairs_)
      for (const p2p_op* op : {&p.receive, &p.send})
        if (p2p_args shown = op->args; shown.peer != no_rank) {
          shown.peer = op->source;
          if (shown.tag == any_tag) shown.tag = describe_received(*op).tag;
          owner_.trace()->add(shown, p.posted);
        }
  }

  void list(std::vector<p2p_op*>& all) const {
    for (p2p_pair& p : pairs_) all.insert(all.end(), {&p.receive, &p.send});
  }

 private:
  using status = transport::transfer::status;

  static constexpr int type_bits = 8;

  // Tells the flight recorder and the timeline that the wait has ended, if they have been told of it.
  struct message_wait_guard {
    message_wait_guard(const bool& listed, comm_impl& own) : asleep{listed}, comm{own} {}
    message_wait_guard(const message_wait_guard&) = delete;
    message_wait_guard& operator=(const message_wait_guard&) = delete;
    ~message_wait_guard() {
      if (!asleep) return;
      comm.state()->calls.end_message_wait();
      if (comm.trace() != nullptr) comm.trace()->end_message_wait();
    }
    const bool& asleep;
    comm_impl& comm;
  };

  static std::uint64_t element_size_of(const transport::envelope& label) {
    return std::max<std::uint64_t>(label.signature >> type_bits, 1);
  }

  static received describe_received(const p2p_op& op) {
    const p2p_args& args = op.args;
    if (op.source == no_rank) return {};
    if (!args.is_open_ended()) return {args.peer, args.tag, args.data.count, args.data.count * args.data.element_size};
    const transport::envelope& label = op.item.label;
    return {op.source, static_cast<int>(label.tag & ~p2p_tag_bit), label.bytes / element_size_of(label), label.bytes};
  }

  [[nodiscard]] bool awaits_lost_rank() const { return watch_.awaits_lost_rank(owner_.endpoint()); }

  // Builds the transfer. Its signature is the element type, so that a receive of another type or length is a mismatch.
  std::span<transport::transfer> address(p2p_op& op) const {
    const p2p_args& args = op.args;
    if (args.peer == no_rank) return {};
    op.item = {
        .label = {.tag = p2p_tag_bit | static_cast<std::uint32_t>(args.tag),
                  .call = call_field(0, args.data.layout),
                  .signature = (args.data.element_size << type_bits) | static_cast<std::uint64_t>(args.data.type),
                  .bytes = args.data.count * args.data.element_size},
        .data = op.copy.empty() ? args.data.bytes() : op.copy.data()};
    op.source = args.peer;
    if (args.peer != any_rank) owner_.endpoint().address(op.item, args.peer);
    if (!args.probes()) owner_.state()->calls.count_message(op.item.label.bytes);
    return {&op.item, 1};
  }

  [[noreturn, gnu::cold]] static void throw_broken(const wait_context& waiter, const p2p_op& op) {
    const comm_state& comm = waiter.comm;
    if (op.item.state == status::lost) waiter.throw_peer_lost(op.source, op.item.cause);
    const std::uint64_t size = element_size_of(op.item.label);
    waiter.fail(
        {waiter.mismatch_error(
             op.source,
             text("a message does not fit its receive\n  ", comm.name(op.source), "  sent ", op.item.label.bytes / size,
                  " ", to_string(static_cast<datatype>(op.item.label.signature & 0xff), size), "\n  ",
                  comm.name(comm.rank), "  ", op.args.to_string(comm.labels),
                  "\nMessages of one peer and tag are matched in order, and must ",
                  op.args.kind == receive_kind::up_to
                      ? "fit their buffers and have the same type."
                      : "have the same length and type. For an unknown length, use recv_up_to or a probe.",
                  op.args.data.layout.matches({op.item.label.call}) ? "" : " These structs have other members.")),
         comm.calls.finished()});
  }

  [[nodiscard]] bool ends_by_catching_up() {
    bool has_ended = false;
    owner_.endpoint().with_lock([&] {
      owner_.matcher->catch_up();
      has_ended = watch_.poll();
    });
    return has_ended;
  }

  [[gnu::cold]] void check_stall(const wait_context& waiter, interval waited, bool async) {
    if (owner_.matcher && ends_by_catching_up()) return;
    const comm_state& comm = waiter.comm;
    const int peer = watch_.awaited->args.peer;
    asleep_ = !waiter.options.background;
    if (asleep_) waiter.comm.calls.begin_message_wait(watch_.awaited->args);
    if (asleep_ && owner_.trace() != nullptr) owner_.trace()->begin_message_wait(watch_.awaited->args);
    const bool from_self = peer == comm.rank || (peer == any_rank && comm.size == 1);
    if (!async && from_self && !watch_.awaited->args.sends && !watch_.awaited->own_send_posted) {
      const std::string message = comm.name(comm.rank) + " waits for a message from itself that it has not sent" +
                                  describe_own_wait(comm, waited);
      waiter.fail({waiter.mismatch_error(comm.rank, message), comm.calls.finished()});
    }
    if (!async && probe_.due()) {
      std::vector<p2p_op*> all;
      list(all);
      peer_left_check::run(owner_.endpoint(), waiter, std::move(all));
    }
    if (!deadline_) deadline_.emplace(waiter.config, waiter.options.timeout);
    const auto find_cause = [&](interval length) { return diagnose(waiter, length); };
    if (const std::optional<error> timeout = deadline_->check(waited, find_cause))
      waiter.fail({*timeout, comm.calls.finished()});
  }

  // The peer may itself be waiting for a message, so the blame goes to the rank at the end of that chain.
  [[nodiscard]] std::optional<stall_report> diagnose(const wait_context& waiter, interval waited) const {
    const comm_state& comm = waiter.comm;
    const int peer = watch_.awaited->args.peer;
    if (peer == any_rank || peers_.size() > 1) return diagnose_several(waiter, waited);
    const std::optional<straggler_query> query =
        peer == comm.rank ? straggler_query{} : waiter.query_stragglers(straggler_query::for_a_message, waited);
    if (!query) return std::nullopt;
    const int culprit = query->end_of_chain(peer);
    const char* const lacking =
        watch_.awaited->args.sends ? " has not made the matching recv" : " has not made the matching send";
    const std::string report =
        comm.name(peer) + lacking + describe_own_wait(comm, waited) + query->describe_answer(comm, peer) +
        (culprit == peer ? "" : query->describe_answer(comm, culprit)) + query->advice_on_gpus(comm, comm.rank);
    return stall_report{report + comm.recent_calls(), {errc::timeout, report + waiter.advice_on_lateness(), {culprit}}};
  }

  // Any of several ranks could end the wait. Those that are only waiting for another are not to blame.
  [[nodiscard]] std::optional<stall_report> diagnose_several(const wait_context& waiter, interval waited) const {
    const comm_state& comm = waiter.comm;
    const std::optional<straggler_query> query =
        comm.size == 1 ? straggler_query{} : waiter.query_stragglers(straggler_query::for_a_message, waited);
    if (!query) return std::nullopt;
    const bool from_any = watch_.awaited->args.peer == any_rank || std::ranges::binary_search(peers_, any_rank);
    std::vector<int> awaited;
    std::vector<int> late;
    for (int peer = 0; peer < comm.size; ++peer) {
      if (peer == comm.rank || !(from_any || std::ranges::binary_search(peers_, peer))) continue;
      awaited.push_back(peer);
      if (query->from(peer) != nullptr && query->end_of_chain(peer) == peer) late.push_back(peer);
    }
    if (late.empty()) late = awaited.empty() ? std::vector{comm.rank} : awaited;
    const std::string report =
        text("no rank has made the matching ", watch_.awaited->args.sends ? "recv" : "send", "; ", comm.list(late),
             late.size() == 1 ? " is" : " are", " late", describe_own_wait(comm, waited),
             peers_.size() > 1 ? ", among other messages" : "", query->describe_answer(comm, late[0]));
    return stall_report{report + comm.recent_calls(), {errc::timeout, report + waiter.advice_on_lateness(), late}};
  }

  [[nodiscard]] std::string describe_own_wait(const comm_state& comm, interval waited) const {
    return text("\n  ", comm.name(comm.rank), " has waited ", to_string(waited), " in ",
                watch_.awaited->args.to_string(comm.labels));
  }

  comm_impl& owner_;
  std::span<p2p_pair> pairs_;
  message_watch watch_{pairs_};
  std::vector<int> peers_;  // sorted; empty outside `wait_among`
  peer_left_check probe_;
  bool asleep_ = false;
  std::uint32_t steps_seen_ = 0;  // by `check_timeout`, which has seen no more for `stalled_`
  stopwatch stalled_{instant{}};
  std::optional<wait_deadline> deadline_;  // made at the first sleep, so that a short wait does not pay for it
};

// Runs a blocking send, recv, sendrecv or probe, or a batch of them.
inline void exchange_messages(comm_impl& comm, std::span<p2p_pair> pairs, interval timeout) {
  comm.check(only_receives(pairs));
  struct marker {
    std::atomic<bool>& inside;
    ~marker() { inside.store(false, std::memory_order_relaxed); }
  } const mark{comm.in_a_message};
  comm.in_a_message.store(true, std::memory_order_relaxed);
  p2p_request all{comm, pairs};
  const bool only_looks = pairs[0].receive.args.kind == receive_kind::try_probe;
  comm.guarded([&] {
    all.post();
    if (only_looks) {
      comm.endpoint().poll();
      if (comm.matcher) comm.endpoint().with_lock([&] { comm.matcher->catch_up(); });
      std::ignore = all.withdraw();
    }
    all.wait({timeout}, false);
    all.deliver();
    if (!only_looks) all.record();
  });
  if (only_looks && pairs[0].receive.source == no_rank) comm.check();
}

}  // namespace rondo::detail
