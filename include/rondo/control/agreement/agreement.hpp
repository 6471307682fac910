// How a communicator's survivors agree on who they are. This is one rank's state, and does no I/O.
// tests/model/agreement.pml is a model of it, which spin checks.
//
// Each rank holds marks for every member, and merges the marks that it receives into its own. A member that has been
// excluded stays so, and the others are the rank's view. A rank that has called `shrink` votes for its view. When the
// view changes, all votes are reset. A view is decided once all its members have voted for it, and they outnumber the
// silent.
//
// A rank that has decided does not vote again, and no rank listens to one that it has excluded. So no member of a
// decided view ever adopts another view, and of the two sides of a network partition at most one decides.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <optional>
#include <rondo/wire/codec.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class agreement {
 public:
  using marks = std::uint8_t;
  static constexpr marks joined = 1;        // it has called `shrink`, and so has voted for some view
  static constexpr marks voted = 2;         // it has voted for the present view
  static constexpr marks setup_failed = 4;  // it could not set up the new communicator
  static constexpr marks gone = 8;          // it has died or left, so it cannot go on elsewhere
  static constexpr marks silent = 16;       // it is out of reach but may be alive; this overrides `gone`
  static constexpr marks overdue = 32;      // it is asked to exclude itself, unless it has joined
  static constexpr marks excluded = gone | silent;

  agreement(int size, int rank) : marks_(static_cast<std::size_t>(size)), rank_{rank} {}

  [[nodiscard]] bool decided() const { return decided_; }
  [[nodiscard]] bool has(int rank, marks any) const { return (marks_[static_cast<std::size_t>(rank)] & any) != 0; }
  [[nodiscard]] bool has_majority() const { return with(0, excluded).size() > with(silent).size(); }

  // The last call that every voter for the view has finished.
  [[nodiscard]] std::uint64_t finished() const { return finished_; }

  // The members that have all the marks in `all`, and none of those in `none`.
  [[nodiscard]] std::vector<int> with(marks all, marks none = 0) const {
    std::vector<int> ranks;
    for (std::size_t rank = 0; rank < marks_.size(); ++rank)
      if ((marks_[rank] & (all | none)) == all) ranks.push_back(static_cast<int>(rank));
    return ranks;
  }

  // Counts exclusions, failed set-ups and overdue marks. Unlike a vote, a new one must be passed on at once.
  [[nodiscard]] int event_count() const {
    int count = 0;
    for (const marks m : marks_) count += std::popcount(static_cast<marks>(m & ~(joined | voted)));
    return count;
  }

  [[nodiscard]] std::vector<int> excluded_members() const {
    std::vector<int> ranks;
    for (int rank = 0; rank < std::ssize(marks_); ++rank)
      if (has(rank, excluded)) ranks.push_back(rank);
    return ranks;
  }

  // Joins the agreement. From now on this rank votes for each view that includes it.
  void vote(std::uint64_t finished, bool has_failed_setup) {
    own_finished_ = finished;
    marks_[static_cast<std::size_t>(rank_)] |= has_failed_setup ? joined | setup_failed : joined;
    renew_vote();
  }

  // A late rank must exclude itself. If the others did so without its knowledge, it might later go on alone.
  void mark_overdue(int rank) {
    if (!decided_) marks_[static_cast<std::size_t>(rank)] |= overdue;
  }

  void exclude(int rank, marks reason) {
    if (decided_ || has(rank, excluded)) return;
    marks_[static_cast<std::size_t>(rank)] |= reason;
    reset_votes();
    renew_vote();
  }

  [[nodiscard]] std::string pack() const {
    return wire::pack(decided_, finished_, std::string(marks_.begin(), marks_.end()));
  }

  // Merges the state that member `from` has sent. Returns whether that member would listen to a reply.
  bool receive(int from, wire::reader& in) {
    agreement other{0, from};
    other.decided_ = in.number(1) != 0;
    other.finished_ = in.number();
    const std::string_view bytes = in.view();
    if (bytes.size() != marks_.size()) wire::reader::malformed();
    other.marks_.assign(bytes.begin(), bytes.end());
    if (listens_to(from)) merge(other);
    return other.listens_to(rank_);
  }

 private:
  static constexpr std::uint64_t unknown = std::numeric_limits<std::uint64_t>::max();

  [[nodiscard]] bool listens_to(int rank) const { return !decided_ && !has(rank, excluded); }

  [[gnu::cold]] void merge(agreement other) {
    if (other.decided_) {
      decided_ = true;
      marks_ = std::move(other.marks_);
      finished_ = other.finished_;
      return;
    }
    const bool theirs_is_old = excludes_more_than(other);
    if (other.excludes_more_than(*this)) reset_votes();
    if (theirs_is_old) other.reset_votes();
    for (std::size_t rank = 0; rank < marks_.size(); ++rank) marks_[rank] |= other.marks_[rank];
    finished_ = std::min(finished_, other.finished_);
    if (has(rank_, overdue) && !has(rank_, joined)) {
      exclude(rank_, silent);
    } else {
      renew_vote();
    }
  }

  [[nodiscard]] bool excludes_more_than(const agreement& other) const {
    return std::ranges::any_of(other.with(0, excluded), [&](int rank) { return has(rank, excluded); });
  }

  void reset_votes() {
    for (marks& m : marks_) m &= static_cast<marks>(~voted);
    finished_ = unknown;
  }

  // Votes for the present view, if this rank has joined and is in it, and decides if that was the last vote.
  void renew_vote() {
    if (decided_ || !own_finished_ || has(rank_, excluded)) return;
    marks_[static_cast<std::size_t>(rank_)] |= voted;
    finished_ = std::min(finished_, *own_finished_);
    decided_ = with(0, excluded | voted).empty() && has_majority();
  }

  std::vector<marks> marks_;
  int rank_;
  std::optional<std::uint64_t> own_finished_;  // empty until this rank has joined
  std::uint64_t finished_ = unknown;
  bool decided_ = false;
};

}  // namespace rondo::detail
