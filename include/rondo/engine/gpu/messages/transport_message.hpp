// A send or receive that the transport carries, to a rank outside this GPU's island. It is the same message as from
// host memory, so the other end may be a CPU rank. A transport takes a message whole: from the GPU if it can, and
// otherwise from a bounce buffer.
#pragma once

#include <optional>
#include <rondo/engine/gpu/messages/message.hpp>

namespace rondo::detail::gpu {

class transport_message final : public message {
 public:
  // The transport gets the user's buffer if `direct` says what memory that is.
  transport_message(origin from, comm_endpoint& endpoint, std::optional<transport::residence> direct)
      : message{std::move(from)}, endpoint_{endpoint}, wire_{item()} {
    if (direct) {
      wire_.where = *direct;
    } else {
      bounce_ = make_bounce_buffer(bytes());
      wire_.data = bounce_.get();
    }
  }

 private:
  void step(bool may_post) override {
    if (sends && bounce_ && !copy_ && is_ready())
      copy_ = start_copy({bounce_.get(), data(), bytes()}, host_end::target);
    const bool copied = copy_ && has_done(*copy_);
    if (sends && copied) note_read(bytes());

    // A receive into a bounce buffer need not wait for the GPU.
    if (!posted && may_post && (!bounce_ ? is_ready() : !sends || copied)) {
      endpoint_.post_one_under_lock(wire_, sends);
      posted = true;
      note_step();
    }
    note_step(wire_.steps - std::exchange(wire_steps_, wire_.steps));
    if (!posted || wire_.state == status::pending) return;
    if (wire_.state != status::done) return fail_like(wire_);

    if (sends || !bounce_ || copied) return succeed();
    note_arrived();
    if (!copy_ && may_write(bytes())) copy_ = start_copy({data(), bounce_.get(), bytes()}, host_end::source);
  }

  comm_endpoint& endpoint_;
  transport::transfer wire_;
  std::uint32_t wire_steps_ = 0;
  bounce_buffer bounce_;  // null if the transport takes the user's buffer
  std::optional<std::uint64_t> copy_;
};

}  // namespace rondo::detail::gpu
