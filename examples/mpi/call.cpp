#include "call.hpp"

#include <algorithm>
#include <optional>

#include "session.hpp"

namespace rondo_mpi {
namespace {

// From this length on, MPI's own protocols make the ranks wait for each other, and one more agreement costs little.
constexpr std::uint64_t long_call_bytes = 256 << 10;

// rondo runs a non-blocking call on another thread. Waking that is worth it only for this many bytes.
constexpr std::uint64_t min_nonblocking_bytes = 1 << 20;

bool is_long(std::span<const typed_buffer> buffers) {
  return std::ranges::any_of(buffers, [](const typed_buffer& each) { return each.bytes() >= long_call_bytes; });
}

}  // namespace

bool call::takes(const call_traits& traits) {
  if (is_empty(kind, traits.bytes)) return false;
  return (blocks() || !traits.calls_mpi) && (this_session.wanted.always != 0 || is_faster_on_rondo(traits));
}

// MPI moves a strided buffer, or one on a GPU, a piece at a time, where the interposer would copy all of it. So a long
// call goes to MPI if any rank has such a buffer.
bool call::stage(std::span<const typed_buffer> input, std::span<const typed_buffer> output, bool copies_output) {
  const device_query devices;
  const bool copies_in = !is_plain(input, devices);
  const bool copies_out = !is_plain(output, devices);
  if (!blocks()) {
    lasting_ = std::make_unique<nonblocking_call>(comm.mpi_comm, comm.side);
  } else if (may_be_long_) {
    const bool copies_much = (copies_in && is_long(input)) || (copies_out && is_long(output));
    if (comm.side->ranks->allreduce(copies_much, rondo::bit_or, {})) return false;
  }
  in().stage(input, copies_in, comm.tag, false);
  out().stage(output, copies_out || copies_output, comm.tag, !blocks());
  return true;
}

// A reduction whose bits depend on its order never takes part in a trial, or they would depend on timing too.
bool call::is_faster_on_rondo(const call_traits& traits) {
  router& routes = comm.side->routes;
  if (is_pairwise(kind)) routes.note_own_length(kind, traits.bytes);
  if (routes.wants_agreement() && blocks() && synchronizes(kind)) routes.agree(*comm.side->ranks);
  const std::optional<std::uint64_t> bytes = is_pairwise(kind) ? routes.agreed_length(kind) : traits.bytes;
  if (!bytes) return false;
  may_be_long_ = *bytes >= long_call_bytes || (is_pairwise(kind) && synchronizes(kind));
  if (!blocks())
    return *bytes >= min_nonblocking_bytes &&
           (!traits.is_exact || routes.prefers_rondo(kind, *bytes, min_nonblocking_bytes));
  if (!traits.is_exact) return true;
  const router::choice chosen = routes.choose(kind, *bytes);
  clock_.start(chosen);
  return chosen.on_rondo;
}

}  // namespace rondo_mpi
