// The state of one send or receive, and of the pair of them that a sendrecv makes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <rondo/core/duration.hpp>
#include <rondo/core/user_arguments.hpp>
#include <rondo/transport/context.hpp>
#include <span>
#include <string>
#include <vector>

namespace rondo::detail {

// How many async sends and receives one communicator may have pending.
inline constexpr std::size_t max_pending_messages = 16384;

struct p2p_op {
  p2p_args args;
  transport::transfer item{.label = {}, .state = transport::transfer::status::done};
  int source = no_rank;                          // the peer, which for `any_rank` is known once a message has been seen
  std::vector<std::byte> copy{};                 // the outgoing data of an in-place sendrecv
  std::optional<transport::residence> direct{};  // of a GPU's buffer that the transport takes as it is
  bool own_send_posted = false;  // for a receive from this rank itself, whose send a GPU has yet to move
  bool waits_for_gpu = false;    // and not for its peer

  std::shared_ptr<const packed_buffer> packed = retain(args.packed);
  bool is_awaited = false;  // by a thread of the program's

  // An open-ended receive may be posted in case a message comes, so its peer's leaving fails it only once it is waited
  // for.
  [[nodiscard]] bool may_outlast_peer() const { return args.is_open_ended() && !is_awaited; }

  // Ends a receive that the transport does not hold.
  void end_without_message() {
    source = no_rank;
    item.state = transport::transfer::status::done;
  }

  // What the last `peer_left_check` found.
  std::optional<std::uint32_t> steps_seen{};
  bool peer_had_left = false;
};

struct p2p_pair;

// Moves the messages of one call or batch whose buffers are on a GPU. It ends their transfers as a transport would.
class device_messages {
 public:
  virtual void post(std::span<p2p_pair> pairs) = 0;

 protected:
  ~device_messages() = default;
};

// A send, a receive, or both. An unused half has the peer `no_rank`.
struct p2p_pair {
  p2p_op receive, send;
  instant posted{};                              // for the timeline
  std::shared_ptr<device_messages> on_device{};  // null for host memory, and the same for all pairs of a batch

  [[nodiscard]] bool in_place() const {
    return receive.args.peer != no_rank && send.args.peer != no_rank && overlap(receive.args.data, send.args.data);
  }

  [[nodiscard]] bool is_open_ended() const { return receive.args.is_open_ended() && receive.args.peer != no_rank; }

  // The half by which an error names the pair.
  [[nodiscard]] const p2p_args& main_half() const { return send.args.sends ? send.args : receive.args; }

  // Which call must be refused and why, or an empty string if the arguments are valid.
  [[nodiscard]] std::string refusal_text(int size, arg_error known = {}) const {
    if (!known && in_place() && receive.args.data.data != send.args.data.data) known = partial_overlap;
    for (const p2p_op* op : {&send, &receive})
      if (const arg_error found = op->args.find_arg_error(size))
        return text(op->args.to_string(), ": ", explain(found));
    return known ? text(main_half().to_string(), ": ", explain(known)) : "";
  }
};

inline bool only_receives(std::span<const p2p_pair> pairs) {
  return std::ranges::all_of(pairs, [](const p2p_pair& p) { return p.send.args.peer == no_rank; });
}

}  // namespace rondo::detail
