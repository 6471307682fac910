// The middle of a communicator's three layers: the order of its collectives. Each call takes the next number and adds
// its arguments to a running signature. Ranks compare signatures as they exchange data, which detects mismatched calls.
#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <rondo/core/validate.hpp>
#include <rondo/engine/async/async_interface.hpp>
#include <rondo/engine/comm/failure_handler.hpp>
#include <source_location>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

class call_sequencer : public failure_handler {
 public:
  // A blocking call does this first, so that earlier async collectives take effect before it.
  [[gnu::always_inline]] void drain_async() {
    if (closed() || async_ahead_ || inherited()) [[unlikely]]
      finish_async_collectives();
  }

  // Gives a call its number and signature, and runs `action`, which moves its data.
  void perform(const call_header& header, std::source_location where, std::uint64_t bytes, auto action) {
    perform_packed(words_of(header), where, bytes, action);
  }

  [[gnu::always_inline]] void perform_packed(const call_words& header, std::source_location where, std::uint64_t bytes,
                                             auto action) {
    comm_state& comm = *state();
    if (comm.health.failed() || comm.calls.in_a_call()) [[unlikely]]
      throw_unless_able_to_run(header);
    comm.calls.begin(header, where, bytes);
    const comm_track::slice traced{trace()};
    guarded(action);
    comm.calls.end();
  }

  // Async calls are now queued ahead of their execution, so their future signatures are tracked here. The next blocking
  // call drains the queue and resets this.
  void mark_async() {
    if (!std::exchange(async_ahead_, true)) predicted_ = state()->calls.current();
  }

  // The number and signature that a queued call will have when it runs, which a GPU kernel needs at launch. It must be
  // called for each collective that is queued, in order.
  call_sequence predict_sequence(const call_header& header) {
    predicted_ = next_sequence(predicted_, words_of(header));
    return predicted_;
  }

  // A refused call still takes its number, or this rank's next call would be matched with the others' present one.
  [[gnu::cold]] void skip(std::source_location where) {
    perform({.kind = collective::refused}, where, 0, [] {});
    if (size() > 1 && ++refusals_ % call_history::refusals_between == 0) job()->control->announce_calls(*state());
  }

  // Refuses a blocking collective.
  [[noreturn, gnu::cold, gnu::noinline]] void refuse(call_header header, std::source_location where,
                                                     const std::string& reason) {
    skip(where);
    reject(text("call ", state()->calls.made(), ", ", to_string(header, where, state()->labels), ": ", reason));
  }

  // Refuses a collective that would have returned early. It takes its number behind the queued calls, without waiting.
  [[noreturn]] void refuse_async(std::source_location where, std::string_view reason) {
    require_open();
    if (async_ahead_) {
      predict_sequence({.kind = collective::refused});
      async_queue->skip(where);
    } else {
      skip(where);
    }
    reject(reason);
  }

  // Throws `invalid_argument` and takes no number. The communicator stays usable.
  [[noreturn]] void reject(std::string_view reason) {
    const std::uint64_t calls_made = async_ahead_ ? predicted_.number : state()->calls.made();
    const error refused{
        errc::invalid_argument, text("rank ", state()->labels.of(rank()), " refused ", reason), {rank()}};
    const std::scoped_lock guard{refusal_lock_};
    last_refusal_ = {refused, calls_made};
    throw error{refused};
  }

  // `shrink` uses the last refusal to tell whether a recovery loop keeps making the same mistake.
  struct refusal {
    error cause;
    std::uint64_t calls_made;
  };
  [[nodiscard]] const std::optional<refusal>& last_refusal() const { return last_refusal_; }

  std::shared_ptr<async_interface> async_queue;  // null until the first async call

 protected:
  using failure_handler::failure_handler;
  ~call_sequencer() = default;

  // Whether a collective is running that the destructor could not wait for: a blocking one, or one on this very thread.
  [[nodiscard]] bool in_uninterruptible_collective() const {
    if (async_queue && async_queue->runs_on_this_thread()) return true;
    return !async_ahead_ && !has_thrown() && state()->calls.in_a_call();
  }

 private:
  [[gnu::noinline]] void finish_async_collectives() {
    require_open();
    async_queue->finish_collectives();
    async_ahead_ = false;
  }

  // After a failure, a rank may still make a call that only fetches what others sent before they failed. A call that
  // starts while another is running must fail without touching anything that the other uses.
  [[gnu::cold]] void throw_unless_able_to_run(const call_words& words) {
    const auto header = std::bit_cast<call_header>(words);
    const comm_state& comm = *state();
    if (!has_thrown() && comm.calls.in_a_call()) {
      abort_internally(
          "it began a collective while another was under way; one thread at a time may use a communicator");
      throw error{comm.health.failure().cause};
    }
    const bool precedes_failure = comm.calls.made() < comm.health.failure().last_safe_call;
    if (has_thrown() || !precedes_failure || !receives_from_earlier_callers(header.kind, header.root, rank()))
      throw_failure();
  }

  bool async_ahead_ = false;  // async collectives have been queued since the last blocking one
  call_sequence predicted_;
  std::uint64_t refusals_ = 0;
  std::mutex refusal_lock_;  // an async message may be refused while another thread makes a blocking collective
  std::optional<refusal> last_refusal_;
};

}  // namespace rondo::detail
