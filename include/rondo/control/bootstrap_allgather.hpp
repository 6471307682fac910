// An allgather of strings over the control mesh, by Bruck's algorithm. Start-up asks the launcher for one exchange
// only, and uses this for the later ones, before there is a transport.
#pragma once

#include <algorithm>
#include <functional>
#include <rondo/control/control_thread.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

// Returns every rank's bytes, in rank order. It calls `while_waiting` now and then, if that is set.
[[gnu::cold]] inline std::vector<std::string> allgather(control_thread& control, const comm_state& job,
                                                        std::string_view mine,
                                                        const std::function<void()>& while_waiting = {}) {
  const auto size = static_cast<std::size_t>(job.size);
  std::vector<std::string> behind{std::string{mine}};  // entry i is from the rank i behind this one
  for (std::size_t hop = 0; behind.size() < size; ++hop) {
    const auto wanted = static_cast<std::ptrdiff_t>(std::min(behind.size(), size - behind.size()));
    std::string block = wire::pack_list(std::vector(behind.begin(), behind.begin() + wanted));
    control.await(job, [&] { return control.send_block(hop, block); });
    control.await(job, [&] {
      if (while_waiting) while_waiting();
      return control.take_block(hop, block);
    });
    const std::vector<std::string> more = wire::reader{block}.strings();
    if (std::ssize(more) != wanted) wire::reader::malformed();
    behind.insert(behind.end(), more.begin(), more.end());
  }
  std::vector<std::string> by_rank(size);
  for (std::size_t i = 0; i < size; ++i)
    by_rank[(static_cast<std::size_t>(job.rank) + size - i) % size] = std::move(behind[i]);
  return by_rank;
}

}  // namespace rondo::detail
