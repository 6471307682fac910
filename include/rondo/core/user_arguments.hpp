// A call's arguments as the user gave them, with their types erased and before any check.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <rondo/core/arg_error.hpp>
#include <rondo/core/call_header.hpp>
#include <rondo/core/coll_args.hpp>
#include <source_location>
#include <string>
#include <vector>

namespace rondo {

// As the peer of a send or receive, it makes that call do nothing. It is not -1, which is more often a mistake.
inline constexpr int no_rank = std::numeric_limits<int>::min();

// As the source in `recv_up_to`, it takes the message of whichever rank sends one.
inline constexpr int any_rank = no_rank + 1;

// What `recv_up_to` has received.
struct received {
  int source = no_rank;
  std::uint64_t count = 0;  // of elements
};

// As the colour in a split, it leaves this rank out.
inline constexpr int no_color = std::numeric_limits<int>::min();

namespace detail {

// The counts of a call such as allgatherv, as running totals. A share is one rank's block of a buffer.
struct share_list {
  std::vector<std::size_t> starts{0};
  std::uint64_t longest = 0, digest = 0;
  arg_error found;

  share_list() = default;

  template <count_list Counts>
  explicit share_list(const Counts& counts) {
    for (const auto count : counts) {
      const auto length = static_cast<std::uint64_t>(count);
      std::ptrdiff_t end = 0;
      if (__builtin_add_overflow(starts.back(), length, &end) && !found)
        found = {"the count for rank # is negative or too large", starts.size() - 1};
      starts.push_back(static_cast<std::size_t>(end));
      longest = std::max(longest, length);
      digest = hash_combine(digest, length);
    }
  }

  [[nodiscard]] std::size_t length(std::size_t rank) const { return starts[rank + 1] - starts[rank]; }
};

// Only alltoallv has counts for its output that differ from its input's.
struct uneven_shares {
  share_list in{}, out{};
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
};

// A send or a receive.
struct p2p_args {
  bool sends = false;
  buffer_view data;
  int peer = no_rank, tag = 0;
  std::source_location where;
  received* result = nullptr;  // set if the message may be shorter than the buffer, or from any rank

  [[nodiscard]] arg_error find_arg_error(int size) const {
    if (peer == any_rank && result == nullptr) return {"only recv_up_to takes rondo::any_rank"};
    if (peer != no_rank && peer != any_rank && (peer < 0 || peer >= size))
      return {"the peer must be a rank from 0 to #, or rondo::no_rank", static_cast<std::uint64_t>(size - 1)};
    return tag < 0 ? arg_error{"a tag cannot be negative"} : detail::find_arg_error(data);
  }

  // "send of 16 int64 to rank 3 with tag 0 at halo.cpp:12"
  [[nodiscard]] std::string to_string(rank_labels labels = {}) const {
    const std::string other = peer == any_rank ? "any rank" : text("rank ", labels.of(peer));
    return text(sends ? "send" : "recv", " of ", result != nullptr ? "up to " : "", data.count, " ",
                detail::to_string(data.type, data.element_size), sends ? " to " : " from ",
                peer == no_rank ? "no_rank" : other, " with tag ", tag, detail::to_string(where));
  }
};

}  // namespace detail
}  // namespace rondo
