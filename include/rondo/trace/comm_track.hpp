// One communicator's row in the timeline. It reads each call's details from the flight recorder.
#pragma once

#include <atomic>
#include <rondo/control/comm_state.hpp>
#include <rondo/trace/timeline.hpp>

namespace rondo::detail {

class comm_track {
 public:
  comm_track(timeline& all, const comm_state& comm)
      : timeline_{all},
        calls_{comm.calls},
        number_{all.open_track(comm.id == comm_state::whole_job ? "job"
                                                                : text(comm.origin == 0 ? "split" : "shrunk", ", rank ",
                                                                       comm.rank, " of ", comm.size))} {}

  // Records the call that the flight recorder has last begun, whether that returns or throws. `track` may be null.
  class slice {
   public:
    explicit slice(comm_track* track) : track_{track} {
      if (track_ != nullptr) [[unlikely]]
        track_->begin();
    }
    slice(const slice&) = delete;
    slice& operator=(const slice&) = delete;
    ~slice() {
      if (track_ != nullptr) [[unlikely]]
        track_->end();
    }

   private:
    comm_track* track_;
  };

  void begin_setup(std::string_view name) {
    timeline_.begin({.track = number_, .begin = clock::now(), .end = {}, .setup = name});
  }
  void end_setup() { timeline_.end_wait(number_); }

  // Any thread may call these four.
  void begin_message_wait(const p2p_args& message) {
    timeline_.begin({.track = number_, .begin = clock::now(), .end = {}, .message = message});
  }
  void end_message_wait() { timeline_.end_wait(number_); }
  void add(const p2p_args& message, instant posted) {
    timeline_.add({.track = number_, .begin = posted, .end = clock::now(), .message = message});
  }
  void fail(const error& cause) {
    if (!failed_.test_and_set()) timeline_.mark(number_, to_string(cause.code()), cause.message());
  }

 private:
  [[gnu::cold, gnu::noinline]] void begin() {
    const auto [made, where] = calls_.latest();
    call_ = {.track = number_,
             .number = calls_.made(),
             .begin = clock::now(),
             .end = {},
             .made = made,
             .message = {.data = {}, .where = where}};
    waited_before_ = calls_.waited();
    timeline_.begin(call_);
  }

  [[gnu::cold, gnu::noinline]] void end() {
    call_.end = clock::now();
    call_.waited = calls_.waited() - waited_before_;
    timeline_.add(call_);
  }

  timeline& timeline_;
  const flight_recorder& calls_;
  std::uint64_t number_;
  timeline::event call_;  // the collective that is under way
  interval waited_before_{};
  std::atomic_flag failed_;
};

}  // namespace rondo::detail
