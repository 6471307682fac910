// A send or receive of GPU memory, as a state machine that never waits. The program's side sees only the transfer of
// its `p2p_op`, which ends as if a transport had moved it. All of this runs under the transport's lock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <rondo/engine/gpu/messages/copier.hpp>
#include <rondo/engine/p2p/comm_endpoint.hpp>
#include <rondo/engine/p2p/p2p_op.hpp>
#include <tuple>
#include <utility>

namespace rondo::detail::gpu {

// What the messages of one call or batch share.
struct message_batch {
  copier& copies;
  std::function<bool()> has_begun;  // whether the GPU's earlier work on the buffers has ended; empty if that is known
  std::function<void()> on_success{};  // of all its messages
  bool is_replay = false;              // of a graph
  std::size_t unfinished = 0;

  bool is_ready() {
    if (has_begun && has_begun()) has_begun = nullptr;
    return !has_begun;
  }
};

// Uninitialised host memory, whose pages cost nothing until a message is written there.
using bounce_buffer = std::unique_ptr<std::byte[]>;  // NOLINT(*-avoid-c-arrays)
inline bounce_buffer make_bounce_buffer(std::size_t bytes) {
  return std::make_unique_for_overwrite<std::byte[]>(bytes);  // NOLINT(*-avoid-c-arrays)
}

// A peer, a tag and a direction. The messages of one such queue are matched in the order in which they are posted.
using matching_queue = std::tuple<int, int, bool>;
inline matching_queue queue_of(const p2p_args& args) { return {args.peer, args.tag, args.sends}; }

class message {
 public:
  using status = transport::transfer::status;

  // The two halves of an in-place sendrecv share `bytes_read`, which is otherwise null.
  struct origin {
    std::shared_ptr<message_batch> batch;
    p2p_op& op;
    std::shared_ptr<std::size_t> bytes_read;
  };

  explicit message(origin from)
      : queue{queue_of(from.op.args)},
        sends{from.op.args.sends},
        batch_{std::move(from.batch)},
        op_{from.op},
        item_{from.op.item},
        bytes_read_{std::move(from.bytes_read)} {
    op_.waits_for_gpu = true;
  }
  message(const message&) = delete;
  message& operator=(const message&) = delete;
  virtual ~message() = default;

  // Returns whether anything moved. The message is not posted unless `may_post`, and unless `may_post_early` it is not
  // posted before the GPU has reached it either.
  bool advance(bool may_post, bool may_post_early) {
    const std::uint32_t steps_before = item_.steps;
    if (!ready_ && batch_->is_ready()) {
      ready_ = true;
      note_step();
    }
    step(may_post && (ready_ || may_post_early));
    op_.waits_for_gpu = !ready_ || arrived_;
    return ended || item_.steps != steps_before;
  }

  // Whether the GPU's earlier work on the buffers has ended. `is_ready` says so only from the next `advance` on.
  [[nodiscard]] bool is_reached() const { return batch_->is_ready(); }

  const matching_queue queue;
  const bool sends;
  bool posted = false, ended = false, failed = false;

 protected:
  [[nodiscard]] const transport::transfer& item() const { return item_; }
  [[nodiscard]] std::byte* data() const { return item_.data; }
  [[nodiscard]] std::size_t bytes() const { return item_.label.bytes; }
  [[nodiscard]] bool is_ready() const { return ready_; }

  // A receive whose payload is all here no longer needs its sender.
  void note_arrived() { arrived_ = true; }

  // Steps count as signs of life only once the stream has reached the message.
  void note_step(std::uint32_t steps = 1) { item_.steps += ready_ ? steps : 0; }

  std::uint64_t start_copy(const copy_args& copy, host_end on_host = host_end::neither) {
    note_step();
    return batch_->copies.start(copy, on_host);
  }
  [[nodiscard]] bool has_done(std::uint64_t ticket) const { return batch_->copies.has_done(ticket); }

  // In place, a receive may overwrite only what its send has read.
  void note_read(std::size_t end) const {
    if (bytes_read_) *bytes_read_ = end == bytes() ? SIZE_MAX : end;
  }
  [[nodiscard]] bool may_write(std::size_t end) const { return ready_ && (!bytes_read_ || end <= *bytes_read_); }

  void succeed() {
    item_.state = status::done;
    ended = true;
    if (--batch_->unfinished == 0 && batch_->on_success) batch_->on_success();
  }

  // `cause` was refused or lost.
  void fail_like(const transport::transfer& cause) {
    item_.state = cause.state;
    item_.cause = cause.cause;
    if (cause.state == status::refused) item_.label = cause.label;
    ended = failed = true;
  }

 private:
  virtual void step(bool may_post) = 0;

  std::shared_ptr<message_batch> batch_;
  p2p_op& op_;
  transport::transfer& item_;
  std::shared_ptr<std::size_t> bytes_read_;
  bool ready_ = false, arrived_ = false;
};

}  // namespace rondo::detail::gpu
