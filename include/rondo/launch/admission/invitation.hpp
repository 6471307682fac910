// The part of `grow` in which one member, the sponsor, speaks to the newcomers of its queue.
#pragma once

#include <algorithm>
#include <list>
#include <rondo/core/stopwatch.hpp>
#include <rondo/launch/admission/admission_server.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class invitation {
 public:
  invitation() = default;

  // Keeps up to `room` newcomers that answer a ping. One that is frozen, or whose host has vanished, would otherwise
  // hold the members up for the whole of `liveness`.
  [[gnu::cold]] invitation(std::list<queued_newcomer> queue, std::size_t room) {
    queue.resize(std::min(queue.size(), room));
    for (queued_newcomer& each : queue) each.connection.send(wire::pack(admission_reply::ping));
    invited_ = await_answers(queue);
    for (const queued_newcomer& each : queue) silent_.push_back(each.info.nonce);
  }

  // The nonces of those that have not answered.
  [[nodiscard]] const std::vector<std::string>& silent() const { return silent_; }

  // The newcomers' peer infos, with their places in the larger job.
  [[nodiscard]] std::vector<std::string> peer_infos(int members) const {
    std::vector<std::string> packed;
    for (const queued_newcomer& each : invited_) {
      wire::peer_info info = each.info;
      info.rank = members + static_cast<int>(packed.size());
      packed.push_back(info.pack(members + static_cast<int>(invited_.size())));
    }
    return packed;
  }

  // Returns whether all newcomers have acknowledged it.
  [[gnu::cold]] bool send_table(const std::vector<std::string>& all) {
    const std::size_t members = all.size() - invited_.size();
    const std::string table = wire::pack_list(all);
    std::size_t rank = members;
    for (queued_newcomer& each : invited_) {
      each.connection.send(wire::pack(admission_reply::peer_infos, rank, members) + table);
      ++rank;
    }
    return await_answers(invited_).size() == all.size() - members;
  }

 private:
  static constexpr interval time_to_answer = 1s;

  // Returns the newcomers that answer, and drops those whose connections end. The rest stay in the list, and are given
  // up once nothing has moved for `time_to_answer`.
  static std::list<queued_newcomer> await_answers(std::list<queued_newcomer>& newcomers) {
    std::list<queued_newcomer> answered;
    std::size_t last_undelivered = 0;
    for (stopwatch quiet; quiet.elapsed() < time_to_answer;) {
      newcomers.remove_if([&](queued_newcomer& each) {
        each.connection.flush();
        if (!each.connection.receive()) return each.connection.ended();
        answered.push_back(std::move(each));
        return true;
      });
      if (newcomers.empty()) break;
      os::poll_set set;
      std::size_t undelivered = 0;
      for (const queued_newcomer& each : newcomers) {
        each.connection.watch(set);
        undelivered += each.connection.undelivered();
      }
      if (std::exchange(last_undelivered, undelivered) != undelivered) quiet = stopwatch{};
      os::wait(set, 50ms);
    }
    return answered;
  }

  std::list<queued_newcomer> invited_;
  std::vector<std::string> silent_;
};

}  // namespace rondo::detail
