// A wait during start-up. It has the timeout of the job, and the stop token ends it.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <rondo/config/wait_deadline.hpp>
#include <rondo/os/descriptor.hpp>
#include <rondo/os/thread.hpp>
#include <rondo/wire/codec.hpp>
#include <rondo/wire/security/hmac.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

struct exchange_result {
  std::vector<std::string> peer_infos;           // every rank's
  std::string shared_key{};                      // what the exchange has told all ranks and nobody else, if anything
  std::vector<std::shared_ptr<void>> servers{};  // this rank's rendezvous server and relay, for ranks that dial late
  std::optional<int> rank{};                     // a newcomer's, which it learns only now
};

// Sends this rank's packed `peer_info`.
using peer_info_exchange = std::function<exchange_result(const settings&, const std::string& own_info)>;

// The ranks' nonces make a key, if nobody else has seen them.
inline std::string key_from_private(const std::vector<std::string>& peer_infos) {
  return wire::hmac("private", wire::pack_list(peer_infos));
}

class startup_wait : public wait_deadline {
 public:
  explicit startup_wait(const settings& config) : wait_deadline{config, config.timeout}, config_{config} {}

  // Like `expired`, for a wait for one reply from a server. That gets a second even under a shorter timeout.
  [[nodiscard]] bool overdue() const { return expired() && waited() >= 1s; }

  void warn(std::string_view whom, std::string_view likely_cause = {}) const {
    config_.log(log_level::warning, text("start-up has waited ", to_string(waited()), " for ", whom,
                                         likely_cause.empty() ? "" : "; ", likely_cause));
  }

  // Sleeps until something in `set` is ready, or for a time that grows with the wait. Throws if the job was stopped.
  void pause(os::poll_set set = {}, instant wake_at = instant::max()) const {
    if (config_.user_options.stop.stop_requested()) fail(errc::aborted, "start-up was stopped");
    if (config_.user_options.on_idle) config_.user_options.on_idle();
    const interval usual = std::clamp<interval>(waited() / 8, 1ms, config_.user_options.on_idle ? 1ms : 50ms);
    os::wait(set, std::min(usual, wake_at - clock::now()));
  }

 private:
  const settings& config_;
};

// Lets a server's replies drain before it stops: its rank may have its own while others are still being sent. It gives
// up after 2 s with no progress.
inline void await_delivery(const std::atomic<std::size_t>& unsent_bytes) {
  std::size_t last_unsent = 0;
  for (stopwatch quiet; unsent_bytes != 0 && quiet.elapsed() < 2s;) {
    const std::size_t unsent = unsent_bytes;
    if (std::exchange(last_unsent, unsent) != unsent) quiet = stopwatch{};
    os::sleep_for(200us);
  }
}

// The error for ranks that had not joined when the timeout passed.
inline error missing_ranks_error(const std::vector<int>& missing, interval waited, std::string_view likely_cause) {
  constexpr std::string_view advice =
      "\nCheck that all ranks were started, with the same rendezvous and size, or raise RONDO_TIMEOUT.";
  return {errc::bootstrap,
          text(rank_list(missing), " did not join the job within ", to_string(waited),
               likely_cause.empty() ? advice : "; ", likely_cause),
          missing};
}

}  // namespace rondo::detail
