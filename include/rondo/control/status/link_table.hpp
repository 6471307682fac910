// The recent figures of this rank's TCP links. The transport adds to them, and the control thread reads them. It has a
// lock of its own, so that a call which drives the transport never waits for a pass of the control thread.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <rondo/control/status/rank_report.hpp>
#include <tuple>
#include <utility>
#include <vector>

namespace rondo::detail {

class link_table {
 public:
  void add(const link_figures& more) {
    const std::scoped_lock guard{lock_};
    current_[more.peer].add(more);
  }

  // Forgets the period before the one that now ends.
  void start_period() {
    const std::scoped_lock guard{lock_};
    previous_ = std::exchange(current_, {});
  }

  // The sums of the last two periods, for up to `most` links. Those most likely to be slow come first.
  [[nodiscard, gnu::cold]] std::vector<link_figures> recent(std::size_t most) const {
    std::unique_lock guard{lock_};
    std::map<int, link_figures> sums = previous_;
    for (const auto& [peer, figures] : current_) sums[peer].add(figures);
    guard.unlock();
    std::vector<link_figures> links;
    links.reserve(sums.size());
    for (const auto& [peer, figures] : sums) links.push_back(figures);
    std::ranges::sort(links, std::greater{}, [](const link_figures& link) {
      return std::tie(link.stalled_for, link.backlogged, link.retransmitted, link.busy);
    });
    links.resize(std::min(links.size(), most));
    return links;
  }

 private:
  mutable std::mutex lock_;
  std::map<int, link_figures> current_, previous_;  // by peer
};

}  // namespace rondo::detail
