// Waits for the first of several requests to end. They may belong to several communicators, and even to several jobs.
//
// The thread waits on one communicator's transport, and so moves its messages as a wait for one of them would. That is
// the communicator of the message with the shortest timeout. Every other request has its progress thread, and its end
// wakes this one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <rondo/engine/async/request.hpp>
#include <span>
#include <utility>
#include <vector>

namespace rondo::detail {

class request_set {
 public:
  explicit request_set(std::span<const request_handle* const> requests) : requests_{requests} {}

  // The index of a request that has ended, or for which a wait is all that is left. Nothing if all are empty.
  std::optional<std::size_t> await_ending() {
    for (std::size_t i = 0; i < requests_.size(); ++i) {
      if (!requests_[i]->ops) continue;
      if (has_ended(*requests_[i])) return i;
      require_own(*requests_[i]);
      pending_.push_back(i);
    }
    if (pending_.size() <= 1) return pending_.empty() ? std::nullopt : std::optional{pending_[0]};

    const std::size_t lead = std::ranges::min(
        pending_, {}, [&](std::size_t i) { return std::pair{ops(i).calls.messages.empty(), ops(i).timeout}; });
    async_queue& queue = queue_of(*requests_[lead]);
    std::vector<int> peers;
    for (const std::size_t i : pending_) {
      const bool is_near = requests_[i]->queue.get() == &queue && !ops(i).calls.messages.empty();
      if (is_near) add_peers(ops(i), peers);
      if (is_near && ops(i).calls.collectives.empty() && !queue.state->uses_gpu) {
        polled_.push_back(i);
      } else {
        queue_of(*requests_[i]).wake_at_end(ops(i), queue);
      }
    }
    std::ranges::sort(peers);
    // NOLINTNEXTLINE(modernize-use-ranges): Clang 15 cannot compile the subrange that it returns
    peers.erase(std::unique(peers.begin(), peers.end()), peers.end());

    // After a failure or a timeout the lead's own wait throws it.
    std::size_t found = lead;
    set_awaited(true);
    queue.run_wait(ops(lead), [&](comm_impl& comm) {
      p2p_request{comm, ops(lead).calls.messages}.wait_among(
          ops(lead).timeout, [&] { return find_ending(found); }, [&] { return steps(); }, std::move(peers));
    });
    set_awaited(false);
    return found;
  }

 private:
  [[nodiscard]] pending_ops& ops(std::size_t index) const { return *requests_[index]->ops; }

  void set_awaited(bool awaited) const {
    for (const std::size_t i : pending_) queue_of(*requests_[i]).set_awaited(ops(i), awaited);
  }

  static void add_peers(const pending_ops& ops, std::vector<int>& peers) {
    for (const p2p_pair& pair : ops.calls.messages)
      for (const int peer : {pair.receive.args.peer, pair.send.args.peer})
        if (peer != no_rank) peers.push_back(peer);
  }

  // These two need the lock of the lead's transport.
  bool find_ending(std::size_t& found) const {
    const auto take_first = [&](const std::vector<std::size_t>& among, auto holds) {
      const auto first = std::ranges::find_if(among, holds);
      if (first != among.end()) found = *first;
      return first != among.end();
    };
    return take_first(polled_, [&](std::size_t i) { return message_watch{ops(i).calls.messages}.poll(); }) ||
           take_first(pending_, [&](std::size_t i) {
             return has_ended(*requests_[i]) || requests_[i]->queue->state->health.holds_stream();
           });
  }

  [[nodiscard]] std::uint32_t steps() const {
    std::uint32_t total = 0;
    for (const std::size_t i : polled_) total += message_watch{ops(i).calls.messages}.steps();
    return total;
  }

  std::span<const request_handle* const> requests_;
  std::vector<std::size_t> pending_;
  std::vector<std::size_t> polled_;  // those of them that are only messages on the lead's communicator
};

}  // namespace rondo::detail
