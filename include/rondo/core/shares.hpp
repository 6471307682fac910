// The counts and displacements of a call such as allgatherv. A share is one rank's block of a buffer.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ranges>
#include <rondo/core/arg_error.hpp>
#include <rondo/core/call_header.hpp>
#include <tuple>
#include <vector>

namespace rondo {

// In place of a call's counts. Share r then begins at element `displacements[r]` of its buffer.
template <detail::count_list Counts, detail::count_list Displacements>
struct displaced {
  const Counts& counts;                // NOLINT(*-avoid-const-or-ref-data-members)
  const Displacements& displacements;  // NOLINT(*-avoid-const-or-ref-data-members)
};

template <class Counts, class Displacements>
displaced(const Counts&, const Displacements&) -> displaced<Counts, Displacements>;

namespace detail {

struct share_list {
  share_list() = default;

  template <count_list Counts>
  explicit share_list(const Counts& counts) {
    if constexpr (std::ranges::sized_range<const Counts>) starts.reserve(std::ranges::size(counts) + 1);
    starts.push_back(0);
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

  template <class Counts, class Displacements>
  explicit share_list(const displaced<Counts, Displacements>& given) : share_list{given.counts} {
    offsets.reserve(ranks());
    for (const auto offset : given.displacements) offsets.push_back(static_cast<std::size_t>(offset));
    if (offsets.size() != ranks() && !found)
      found = {"there are # displacements for # counts", offsets.size(), ranks()};
  }

  [[nodiscard]] std::size_t ranks() const { return starts.size() - 1; }
  [[nodiscard]] bool is_displaced() const { return !offsets.empty(); }
  [[nodiscard]] std::size_t length(std::size_t rank) const { return starts[rank + 1] - starts[rank]; }
  [[nodiscard]] std::size_t offset(std::size_t rank) const { return is_displaced() ? offsets[rank] : starts[rank]; }

  std::vector<std::size_t> starts;   // the running totals of the counts, from 0
  std::vector<std::size_t> offsets;  // the displacements, if there are any
  std::uint64_t longest = 0, digest = 0;
  arg_error found;
};

template <class T>
concept share_counts = requires(const T& given) { share_list{given}; };

// Only alltoallv has counts for its output that differ from its input's.
struct uneven_shares {
  share_list in{}, out{};
};

// Checks the buffers of a call with displacements, share by share. So input and output may lie in one array.
class displaced_share_check {
 public:
  // `list` is null for a buffer that holds only this rank's share.
  arg_error add(buffer_view buffer, const share_list* list, std::size_t own_rank, bool written) {
    const auto add_share = [&](std::size_t rank, std::size_t offset, std::size_t length) {
      const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(buffer.data) + (offset * buffer.element_size);
      if (length != 0) shares_.push_back({first, first + (length * buffer.element_size), rank, written});
    };
    if (list == nullptr) add_share(own_rank, 0, buffer.count);
    for (std::size_t rank = 0; list != nullptr && rank < list->ranks(); ++rank) {
      const std::size_t length = list->length(rank);
      if (length != 0 && (length > buffer.count || list->offset(rank) > buffer.count - length))
        return {"the share for rank # lies outside its buffer of # elements", rank, buffer.count};
      add_share(rank, list->offset(rank), length);
    }
    return {};
  }

  // What is written must overlap nothing, but for the same rank's input in just that place. In an alltoallv that is
  // allowed for other ranks' shares only if the two buffers begin alike, which is how the engine knows of it.
  arg_error find_overlap(std::size_t own_rank, bool buffers_begin_alike) {
    std::ranges::sort(shares_, [](const share& a, const share& b) {
      return std::tuple{a.first, a.rank, a.written} < std::tuple{b.first, b.rank, b.written};
    });
    share furthest;
    share furthest_written;
    for (const share& each : shares_) {
      const share& earlier = each.written ? furthest : furthest_written;
      const bool in_place = earlier.first == each.first && earlier.end == each.end && earlier.rank == each.rank &&
                            (each.rank == own_rank || buffers_begin_alike);
      if (each.first < earlier.end && !in_place)
        return {"the shares for ranks # and # overlap, and one of them is written", earlier.rank, each.rank};
      if (each.end > furthest.end) furthest = each;
      if (each.written && each.end > furthest_written.end) furthest_written = each;
    }
    return {};
  }

 private:
  struct share {
    std::uintptr_t first = 0, end = 0;
    std::size_t rank = 0;
    bool written = false;
  };

  std::vector<share> shares_;
};

}  // namespace detail
}  // namespace rondo
