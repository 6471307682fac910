// Finds out whether rondo or MPI is faster, for each collective and size on one communicator.
//
// In a trial, a few of the program's calls go one way and as many the other, and each rank times them. The ranks then
// compare the slowest rank's typical times, and keep rondo if it is clearly faster. Trials are repeated ever more
// rarely.
//
// All ranks must route a call alike. So the state changes only with the calls, which all ranks make, and in `agree`.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <rondo/api.hpp>
#include <vector>

#include "collective.hpp"

namespace rondo_mpi {

class router {
 public:
  struct choice {
    bool on_rondo;
    float* seconds = nullptr;  // in a trial, where the call's time goes
  };

  // `bytes` is the length of the vector, or of the longest share.
  choice choose(collective kind, std::uint64_t bytes);
  // The short form of `choose`, for a call whose way is settled. If it returns true, it has counted the call.
  bool passes_to_mpi(collective kind, std::uint64_t own_bytes);

  // Until its own trial is settled, a size goes the way of the nearest smaller one, down to `min_bytes`.
  [[nodiscard]] bool prefers_rondo(collective kind, std::uint64_t bytes, std::uint64_t min_bytes = 0) const;

  // A pairwise call is routed by the length that its kind had when the ranks last agreed. There is none at first.
  void note_own_length(collective kind, std::uint64_t bytes);
  [[nodiscard]] std::optional<std::uint64_t> agreed_length(collective kind) const {
    return lengths_[slot_of(kind)].agreed;
  }

  [[nodiscard]] bool wants_agreement() const { return wants_agreement_; }

  // Collective. It settles the trials that have ended, and the pairwise lengths.
  void agree(const rondo::communicator& ranks);

 private:
  struct size_class {
    std::uint64_t calls = 0, next_trial = 0;
    std::optional<bool> on_rondo;  // unset until the first trial has been settled
    bool trial_starts_on_rondo = false;
    std::vector<float> seconds;  // of the trial that has not been settled
  };

  struct pairwise_length {
    int eighths_until_agreement = 0;  // of a call
    std::optional<std::uint64_t> own, agreed;
  };

  static std::size_t slot_of(collective kind) { return index_of(kind) - index_of(collective::alltoallv); }

  std::array<std::array<size_class, 32>, collective_names.size()> classes_;
  std::array<pairwise_length, 4> lengths_;
  std::vector<size_class*> ended_trials_;
  std::vector<float> message_;
  bool wants_agreement_ = false;
};

// Times a call if that is part of a trial.
class trial_clock {
 public:
  void start(router::choice chosen) {
    seconds_ = chosen.seconds;
    if (seconds_ != nullptr) began_ = std::chrono::steady_clock::now();
  }

  void stop() const {
    if (seconds_ != nullptr)
      *seconds_ = std::chrono::duration<float>{std::chrono::steady_clock::now() - began_}.count();
  }

 private:
  float* seconds_ = nullptr;
  std::chrono::steady_clock::time_point began_;
};

}  // namespace rondo_mpi
