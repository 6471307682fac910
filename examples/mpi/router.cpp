#include "router.hpp"

#include <algorithm>
#include <bit>
#include <span>

namespace rondo_mpi {
namespace {

std::size_t class_of(std::uint64_t bytes) { return std::min<std::size_t>(std::bit_width(bytes), 31); }

constexpr std::uint64_t short_call_bytes = 32 << 10;

// The ranks agree on a pairwise call's length every 32 calls. That would slow down short calls that pass to MPI, so
// each of those counts as an eighth of a call.
constexpr int whole_call = 8, eighths_between_agreements = 32 * whole_call;

// Short calls vary most, and cost least.
std::size_t calls_each_way(std::uint64_t bytes) { return bytes < short_call_bytes ? 31 : bytes < 1 << 20 ? 5 : 3; }

// rondo must be clearly faster. A trial has few calls, and once it is settled, calls take a shorter way to MPI.
constexpr float max_share_of_mpi_time = 0.9F;

// Inside a host, rondo's barrier is faster because the last rank to arrive leaves at once, ahead of the others. It then
// waits for them in the next call, and a program that times that call sees it as slower. So a small gain is not taken.
constexpr float min_barrier_gain_seconds = 0.5e-6F;

// The lower quartile, since late ranks and cold caches only ever add time.
float typical_of(std::span<float> times) {
  const auto quartile = times.begin() + (std::ssize(times) / 4);
  std::ranges::nth_element(times, quartile);
  return *quartile;
}

}  // namespace

bool router::prefers_rondo(collective kind, std::uint64_t bytes, std::uint64_t min_bytes) const {
  for (std::size_t size = class_of(bytes) + 1; size-- != class_of(min_bytes);)
    if (const std::optional<bool> known = classes_[index_of(kind)][size].on_rondo) return *known;
  return true;
}

router::choice router::choose(collective kind, std::uint64_t bytes) {
  size_class& state = classes_[index_of(kind)][class_of(bytes)];
  const std::uint64_t call = state.calls++;
  if (call < state.next_trial) return {prefers_rondo(kind, bytes)};
  if (state.seconds.empty()) {
    state.next_trial = call;
    state.trial_starts_on_rondo = prefers_rondo(kind, bytes);
    state.seconds.resize(2 * calls_each_way(bytes));
  }
  const std::uint64_t step = call - state.next_trial;
  if (step >= state.seconds.size()) return {prefers_rondo(kind, bytes)};
  if (step + 1 == state.seconds.size()) {
    ended_trials_.push_back(&state);
    wants_agreement_ = true;
  }
  return {(step < state.seconds.size() / 2) == state.trial_starts_on_rondo, &state.seconds[step]};
}

// A reduction's way also depends on its operator, and a broadcast's on the root's length.
bool router::passes_to_mpi(collective kind, std::uint64_t own_bytes) {
  using enum collective;
  const bool goes_by_length =
      kind == barrier || kind == allgather || kind == alltoall || kind == gather || kind == scatter;
  if ((!goes_by_length && !is_pairwise(kind)) || (wants_agreement_ && synchronizes(kind))) return false;
  pairwise_length* const length = is_pairwise(kind) ? &lengths_[slot_of(kind)] : nullptr;
  if (length != nullptr && length->eighths_until_agreement <= 0) return false;
  const std::optional<std::uint64_t> bytes = length != nullptr ? length->agreed : own_bytes;
  if (bytes) {
    size_class& state = classes_[index_of(kind)][class_of(*bytes)];
    if (state.on_rondo.value_or(true) || state.calls >= state.next_trial) return false;
    ++state.calls;
  }
  if (length != nullptr) length->eighths_until_agreement -= bytes < short_call_bytes ? 1 : whole_call;
  return true;
}

void router::note_own_length(collective kind, std::uint64_t bytes) {
  pairwise_length& length = lengths_[slot_of(kind)];
  length.own = bytes;
  if (length.eighths_until_agreement <= 0) {
    wants_agreement_ = true;
    length.eighths_until_agreement = eighths_between_agreements;
  }
  length.eighths_until_agreement -= whole_call;
}

// A float holds a length well enough to find its class.
void router::agree(const rondo::communicator& ranks) {
  message_.clear();
  for (const pairwise_length& length : lengths_) message_.push_back(static_cast<float>(length.own.value_or(0)));
  for (size_class* const state : ended_trials_) {
    const std::span<float> both = state->seconds;
    const std::size_t half = both.size() / 2;
    for (const bool on_rondo : {true, false})
      message_.push_back(typical_of(on_rondo == state->trial_starts_on_rondo ? both.first(half) : both.last(half)));
  }
  ranks.allreduce(message_, rondo::max, {});

  std::span<float> rest = message_;
  for (pairwise_length& length : lengths_) {
    if (length.own) length.agreed = static_cast<std::uint64_t>(rest[0]);
    rest = rest.subspan(1);
  }
  for (size_class* const state : ended_trials_) {
    const float on_rondo = rest[0];
    const float on_mpi = rest[1];
    const bool is_local_barrier =
        state == classes_[index_of(collective::barrier)].data() && ranks.local_size() == ranks.size();
    state->on_rondo = on_rondo + (is_local_barrier ? min_barrier_gain_seconds : 0) <= on_mpi * max_share_of_mpi_time;
    state->next_trial = (8 * state->calls) + (64 * state->seconds.size());
    state->seconds.clear();
    rest = rest.subspan(2);
  }
  ended_trials_.clear();
  wants_agreement_ = false;
}

}  // namespace rondo_mpi
