// How a communicator's survivors agree on who they are. It does no I/O; tests/model/agreement.pml checks it with spin.
//
// Each rank holds a mark for every member, and merges its neighbours' marks into its own. Members that are struck off
// stay so, and the rest are the view. A rank that has called `shrink` signs its view, and when the view changes all
// signatures lapse. A view is decided once all in it have signed and they outnumber the silent.
//
// A rank that has decided signs nothing more, and nobody listens to a rank that it has struck off. So if a view is
// decided, no member of it ever adopts another, and of the two sides of a cut network at most one decides.
#pragma once

#include <algorithm>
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
  static constexpr marks joined = 1;        // it has signed some view
  static constexpr marks voted = 2;         // and this one
  static constexpr marks setup_failed = 4;  // it could not set the communicator up
  static constexpr marks gone = 8;          // it has died or left, and will never go on without us
  static constexpr marks silent = 16;       // it may be alive; this outweighs `gone`
  static constexpr marks overdue = 32;      // it is asked to strike itself off, unless it has come
  static constexpr marks excluded = gone | silent;

  agreement(int size, int rank) : marks_(static_cast<std::size_t>(size)), rank_{rank} {}

  [[nodiscard]] bool decided() const { return decided_; }
  [[nodiscard]] bool has(int rank, marks any) const { return (marks_[static_cast<std::size_t>(rank)] & any) != 0; }
  [[nodiscard]] bool has_majority() const { return with(0, excluded).size() > with(silent).size(); }

  // The least that any signer of the view has finished.
  [[nodiscard]] std::uint64_t finished() const { return finished_; }

  // The members that have all of some marks and none of others.
  [[nodiscard, gnu::cold]] std::vector<int> with(marks all, marks none = 0) const {
    std::vector<int> ranks;
    for (std::size_t rank = 0; rank < marks_.size(); ++rank)
      if ((marks_[rank] & (all | none)) == all) ranks.push_back(static_cast<int>(rank));
    return ranks;
  }

  [[gnu::cold]] void vote(std::uint64_t finished, bool has_failed_setup) {
    own_finished_ = finished;
    marks_[static_cast<std::size_t>(rank_)] |= has_failed_setup ? joined | setup_failed : joined;
    renew_vote();
  }

  // Only the late rank itself strikes it off, since one that did not know might later go on alone.
  [[gnu::cold]] void mark_overdue(int rank) {
    if (!decided_) marks_[static_cast<std::size_t>(rank)] |= overdue;
  }

  [[gnu::cold]] void exclude(int rank, marks purpose) {
    if (decided_ || has(rank, excluded)) return;
    marks_[static_cast<std::size_t>(rank)] |= purpose;
    reset_votes();
    renew_vote();
  }

  [[nodiscard, gnu::cold]] std::string pack() const {
    return wire::pack(decided_, finished_, std::string(marks_.begin(), marks_.end()));
  }

  // Returns whether the sender would listen to an answer.
  [[gnu::cold]] bool receive(int from, wire::reader& in) {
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
    has(rank_, overdue) && !has(rank_, joined) ? exclude(rank_, silent) : renew_vote();
  }

  [[nodiscard, gnu::cold]] bool excludes_more_than(const agreement& other) const {
    return std::ranges::any_of(other.with(0, excluded), [&](int rank) { return has(rank, excluded); });
  }

  void reset_votes() {
    for (marks& m : marks_) m &= static_cast<marks>(~voted);
    finished_ = unknown;
  }

  [[gnu::cold]] void renew_vote() {
    if (decided_ || !own_finished_ || has(rank_, excluded)) return;
    marks_[static_cast<std::size_t>(rank_)] |= voted;
    finished_ = std::min(finished_, *own_finished_);
    decided_ = with(0, excluded | voted).empty() && has_majority();
  }

  std::vector<marks> marks_;
  int rank_;
  std::optional<std::uint64_t> own_finished_;  // once this rank has come
  std::uint64_t finished_ = unknown;
  bool decided_ = false;
};

}  // namespace rondo::detail
