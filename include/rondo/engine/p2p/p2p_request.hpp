// Sends and receives. They have queues of their own, one for each tag, and take no part in the collectives' numbering.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <rondo/config/wait_deadline.hpp>
#include <rondo/engine/comm/comm_impl.hpp>
#include <rondo/engine/p2p/p2p_op.hpp>
#include <span>
#include <string>
#include <vector>

namespace rondo::detail {

// If any of its functions throws, the session must give up before the pairs are destroyed.
class p2p_request {
 public:
  p2p_request(comm_impl& s, std::span<p2p_pair> pairs) : owner_{s}, pairs_{pairs} {}

  void post() const {
    for (p2p_pair& p : pairs_) {
      const buffer_view data = p.send.order.data;
      if (p.in_place()) p.send.copy.assign(data.bytes(), data.bytes() + (data.count * data.element_size));
      if (owner_.trace() != nullptr) p.posted = clock::now();
      owner_.link().post(address(p.receive), address(p.send));
    }
  }

  // All have ended, or one has gone wrong. It needs the hub's lock.
  [[nodiscard]] bool settled() const { return find(is_pending) == nullptr || find(is_broken) != nullptr; }

  // Unless the messages are async, the communicator can be given no other call meanwhile, and nobody else inquires.
  void wait(wait_options options, bool async) {
    wait_context waiter = owner_.watch(options);
    waiter.on_stall = [&](interval waited) { check_stall(waiter, waited, async); };
    const awaited_peer_guard listed{asleep_, waiter.comm.calls};
    const p2p_op* broken = nullptr;
    const auto ready = [&] {
      awaited_ = find(is_pending);
      broken = find(is_broken);
      return awaited_ == nullptr || broken != nullptr;
    };
    owner_.link().await(waiter, ready, [&] {
      std::uint32_t steps = 0;
      for (const p2p_pair& p : pairs_) steps += p.receive.item.steps + p.send.item.steps;
      return steps;
    });
    if (broken != nullptr) throw_broken(waiter, *broken);
  }

  // Once, when all have ended.
  void record() const {
    if (owner_.trace() == nullptr) return;
    for (const p2p_pair& p : pairs_)
      for (const p2p_op* m : {&p.receive, &p.send})
        if (m->order.peer != no_rank) owner_.trace()->add(m->order, p.posted);
  }

  void list(std::vector<p2p_op*>& all) const {
    for (p2p_pair& p : pairs_) all.insert(all.end(), {&p.receive, &p.send});
  }

 private:
  using status = transport::transfer::status;

  static constexpr int type_bits = 8;

  // Takes the awaited peer out of the journal when the wait ends.
  struct awaited_peer_guard {
    awaited_peer_guard(const bool& listed, flight_recorder& own) : asleep{listed}, calls{own} {}
    awaited_peer_guard(const awaited_peer_guard&) = delete;
    awaited_peer_guard& operator=(const awaited_peer_guard&) = delete;
    ~awaited_peer_guard() {
      if (asleep) calls.awaited_peer = -1;
    }
    const bool& asleep;
    flight_recorder& calls;
  };

  static bool is_pending(const p2p_op& m) { return m.item.state == status::pending; }

  static bool is_broken(const p2p_op& m) { return m.item.state > status::done; }

  [[nodiscard]] const p2p_op* find(bool (*holds)(const p2p_op&)) const {
    for (const p2p_pair& p : pairs_)
      for (const p2p_op* m : {&p.receive, &p.send})
        if (holds(*m)) return m;
    return nullptr;
  }

  // The signature is the element type, so a receive of another type or length is refused.
  std::span<transport::transfer> address(p2p_op& m) const {
    const p2p_args& o = m.order;
    if (o.peer == no_rank) return {};
    m.item = {.label = {.tag = p2p_tag_bit | static_cast<std::uint32_t>(o.tag),
                        .call = call_field(0, o.data.layout),
                        .signature = (o.data.element_size << type_bits) | static_cast<std::uint64_t>(o.data.type),
                        .bytes = o.data.count * o.data.element_size},
              .data = m.copy.empty() ? o.data.bytes() : m.copy.data(),
              .where = m.where};
    owner_.link().address(m.item, o.peer);
    owner_.members()->calls.count_message(m.item.label.bytes);
    return {&m.item, 1};
  }

  [[noreturn, gnu::cold]] static void throw_broken(const wait_context& waiter, const p2p_op& m) {
    const comm_state& comm = waiter.comm;
    if (m.item.state == status::lost) waiter.throw_peer_lost(m.order.peer, m.item.cause);
    const std::uint64_t size = std::max<std::uint64_t>(m.item.label.signature >> type_bits, 1);
    waiter.fail(
        {waiter.mismatch_error(
             m.order.peer,
             text("a message does not fit its receive\n  ", comm.name(m.order.peer), "  sent ",
                  m.item.label.bytes / size, " ", to_string(static_cast<datatype>(m.item.label.signature & 0xff), size),
                  "\n  ", comm.name(comm.rank), "  ", m.order.to_string(),
                  "\nMessages of one peer and tag are matched in order, and must have the "
                  "same length and type.",
                  m.order.data.layout.matches({m.item.label.call}) ? "" : " These structs have other members.")),
         comm.calls.finished()});
  }

  [[gnu::cold]] void check_stall(const wait_context& waiter, interval waited, bool async) {
    const comm_state& comm = waiter.comm;
    const int peer = awaited_->order.peer;
    asleep_ = !waiter.options.background;
    if (asleep_) waiter.comm.calls.awaited_peer = peer;
    if (!async && peer == comm.rank) {
      const std::string words = describe_wait(comm, " waits for a message from itself that it has not sent", waited);
      waiter.fail({waiter.mismatch_error(peer, words), comm.calls.finished()});
    }
    if (!async && probe_.due()) {
      std::vector<p2p_op*> all;
      list(all);
      peer_probe::make(owner_.link(), waiter, std::move(all));
    }
    if (!deadline_) deadline_.emplace(waiter.config, waiter.options.timeout);
    const auto find_cause = [&](interval length) { return diagnose(waiter, length); };
    if (const std::optional<error> timeout = deadline_->check(waited, find_cause))
      waiter.fail({*timeout, comm.calls.finished()});
  }

  // The peer may itself be waiting for a message, so the blame goes to the rank at the end of that chain.
  [[nodiscard, gnu::cold]] std::optional<stall_report> diagnose(const wait_context& waiter, interval waited) const {
    const comm_state& comm = waiter.comm;
    const int peer = awaited_->order.peer;
    const std::optional<straggler_query> query =
        peer == comm.rank ? straggler_query{} : waiter.query_stragglers(straggler_query::for_a_message, waited);
    if (!query) return std::nullopt;
    const int culprit = query->end_of_chain(peer);
    const char* const lacking =
        awaited_->order.sends ? " has not made the matching recv" : " has not made the matching send";
    const std::string report = describe_wait(comm, lacking, waited) + query->describe_answer(comm, peer) +
                               (culprit == peer ? "" : query->describe_answer(comm, culprit)) +
                               query->advice_on_gpus(comm, comm.rank);
    return stall_report{report + comm.recent_calls(), {errc::timeout, report + waiter.advice_on_lateness(), {culprit}}};
  }

  [[nodiscard, gnu::cold]] std::string describe_wait(const comm_state& comm, std::string_view about_peer,
                                                     interval waited) const {
    return text(comm.name(awaited_->order.peer), about_peer, "\n  ", comm.name(comm.rank), " has waited ",
                to_string(waited), " in ", awaited_->order.to_string());
  }

  comm_impl& owner_;
  std::span<p2p_pair> pairs_;
  const p2p_op* awaited_ = nullptr;
  peer_probe probe_;
  bool asleep_ = false;
  std::optional<wait_deadline> deadline_;  // made at the first sleep, so that a short wait does not pay for it
};

// A blocking call, or a batch of them.
inline void exchange_messages(comm_impl& s, std::span<p2p_pair> pairs, interval timeout) {
  s.check(only_receives(pairs));
  struct marker {
    std::atomic<bool>& inside;
    ~marker() { inside.store(false, std::memory_order_relaxed); }
  } const mark{s.in_a_message};
  s.in_a_message.store(true, std::memory_order_relaxed);
  p2p_request all{s, pairs};
  s.guarded([&] {
    all.post();
    all.wait({timeout}, false);
    all.record();
  });
}

}  // namespace rondo::detail
