// A call's arguments as the user gave them, with their types erased and before any check.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <rondo/core/arg_error.hpp>
#include <rondo/core/call_header.hpp>
#include <rondo/core/coll_args.hpp>
#include <rondo/core/misuse.hpp>
#include <rondo/core/shares.hpp>
#include <source_location>
#include <span>
#include <string>

namespace rondo {

// As the peer of a send or receive, it makes that call do nothing. It is not -1, which is more often a mistake.
inline constexpr int no_rank = std::numeric_limits<int>::min();

// As the source or the tag of a receive or a probe, these match any.
inline constexpr int any_rank = no_rank + 1;
inline constexpr int any_tag = no_rank + 2;

// The message that a receive has taken, or that a probe has found. The source is `no_rank` if there is none.
struct received {
  int source = no_rank;
  int tag = any_tag;
  std::uint64_t count = 0;  // of the sender's elements
  std::uint64_t bytes = 0;
};

// As the colour in a split, it leaves this rank out.
inline constexpr int no_color = std::numeric_limits<int>::min();

namespace detail {

// What `compressed` was given.
struct compression {
  rondo::codec codec = codec::none;
  std::optional<std::span<float>> residual{};

  [[nodiscard]] buffer_view residual_view() const { return residual ? view_of(*residual) : buffer_view{}; }
};

struct arguments {
  buffer_view in{}, out{};
  int root = 0;
  opcode op = opcode::custom;
  reducer fold = coll_args{}.fold;
  uneven_shares* shares = nullptr;
  bool host_value = false;  // the one element lies in host memory, whatever the device
  fingerprint callable{};   // identifies the user's own operator, together with its element type
  const held_parts* parts = nullptr;
  arg_error found{};  // by a check that needs the types

  // Set if `in` or `out` is the packed copy of a strided buffer.
  const packed_buffer* packed_in = nullptr;
  const packed_buffer* packed_out = nullptr;

  const compression* compressed = nullptr;
};

// Which messages a receive takes: those of its buffer's length, or shorter ones too. A probe only reports its message,
// and `try_probe` does not wait for one.
enum class receive_kind : std::uint8_t { exact, up_to, probe, try_probe };

// A send, a receive or a probe.
struct p2p_args {
  bool sends = false;
  buffer_view data;
  int peer = no_rank, tag = 0;
  std::source_location where;
  received* result = nullptr;
  receive_kind kind = receive_kind::exact;
  const packed_buffer* packed = nullptr;  // set if `data` is the packed copy of a strided buffer

  [[nodiscard]] bool probes() const { return kind >= receive_kind::probe; }

  // Whether the message's source, tag or length is left open.
  [[nodiscard]] bool is_open_ended() const { return peer == any_rank || tag == any_tag || kind != receive_kind::exact; }

  [[nodiscard]] arg_error find_arg_error(int size) const {
    if (sends && (peer == any_rank || (tag == any_tag && peer != no_rank)))
      return {"only a receive takes any_rank and any_tag"};
    if (peer != no_rank && peer != any_rank && (peer < 0 || peer >= size))
      return {"the peer must be a rank from 0 to #, or rondo::no_rank", static_cast<std::uint64_t>(size - 1)};
    return tag < 0 && tag != any_tag ? arg_error{"a tag cannot be negative"} : detail::find_arg_error(data);
  }

  // "send of 16 int64 to rank 3 with tag 0 at halo.cpp:12"
  [[nodiscard]] std::string to_string(rank_labels labels = {}) const {
    const std::string what = probes()
                                 ? "probe"
                                 : text(sends ? "send" : "recv", " of ", kind == receive_kind::up_to ? "up to " : "",
                                        data.count, " ", detail::to_string(data.type, data.element_size));
    const std::string other = peer == any_rank ? "any rank" : text("rank ", labels.of(peer));
    return text(what, sends ? " to " : " from ", peer == no_rank ? "no_rank" : other,
                tag == any_tag ? " with any tag" : text(" with tag ", tag), detail::to_string(where));
  }
};

}  // namespace detail
}  // namespace rondo
