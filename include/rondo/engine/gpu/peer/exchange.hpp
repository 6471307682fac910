// An allgather among some ranks of one host, by short messages. GPU ranks use it to tell each other of their memory
// without involving the rest of the communicator.
#pragma once

#include <algorithm>
#include <rondo/engine/comm/comm_impl.hpp>
#include <span>
#include <vector>

namespace rondo::detail::gpu {

// The call to which an exchange or a message belongs, and how it waits.
struct call_context {
  static call_context of(const comm_impl& comm) { return {comm.waiter(), comm.state()->calls.current()}; }

  const wait_context& waiter;
  call_sequence sequence;
  std::uint32_t tag_bits = 0;
  int* awaited = nullptr;  // if set, it gets a rank that keeps this one waiting, or -1
};

// Every rank of `ranks` passes as many values. Returns those of all, in the order of `ranks`.
template <class T>
std::vector<T> exchange_among(comm_impl& comm, const call_context& call, std::span<const int> ranks,
                              std::span<const T> own) {
  using transport::transfer;
  std::vector<T> all(ranks.size() * own.size());
  const std::size_t peers = ranks.size();
  std::vector<transfer> transfers(2 * peers);  // the receives, and then the sends
  const transport::envelope label{.tag = tag_bits::among_gpus | call.tag_bits,
                                  .call = call_field(call.sequence.number, call.sequence.types),
                                  .signature = call.sequence.signature,
                                  .bytes = own.size_bytes()};
  for (std::size_t i = 0; i < transfers.size(); ++i) {
    transfers[i].label = label;
    transfers[i].data = reinterpret_cast<std::byte*>(i < peers ? &all[i * own.size()] : const_cast<T*>(own.data()));
    comm.endpoint().address(transfers[i], ranks[i % peers]);
  }

  // A failure cancels the transfers, which must happen while they still exist.
  comm.guarded([&] {
    comm.endpoint().post(std::span{transfers}.first(peers), std::span{transfers}.subspan(peers));
    auto broken = transfers.end();
    const auto ended = [&] {
      broken = std::ranges::find_if(transfers, [](const transfer& t) { return t.state > transfer::status::done; });
      const auto pending = std::ranges::find(transfers, transfer::status::pending, &transfer::state);
      if (call.awaited != nullptr) *call.awaited = pending == transfers.end() ? -1 : comm.state()->find(pending->peer);
      return pending == transfers.end() || broken != transfers.end();
    };
    const auto needs_lost_rank = [&](const transfer& t) { return comm.endpoint().needs_lost_rank(t); };
    comm.endpoint().await(
        call.waiter, ended, [] { return 0U; }, [&] { return std::ranges::any_of(transfers, needs_lost_rank); });
    if (broken != transfers.end()) throw_failure_of(*broken, {}, call.waiter);
  });
  return all;
}

template <class T>
std::vector<T> exchange_one(comm_impl& comm, std::span<const int> ranks, const T& own) {
  return exchange_among<T>(comm, call_context::of(comm), ranks, {&own, 1});
}

}  // namespace rondo::detail::gpu
