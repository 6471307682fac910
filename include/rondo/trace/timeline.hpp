// A rank's part of the job's timeline, in the Trace Event Format that Perfetto and Chrome open.
//
// Calls add their events to a buffer of fixed size. A thread formats them and appends them to the job's file. In that
// file a rank is a process, and each of its communicators is a thread.
//
// A short collective is one complete event ("X"). For a long one the thread writes a beginning ("B") while it is still
// under way, and later an end ("E"), so that the file of a hung or killed job shows the calls that never ended.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <rondo/core/user_arguments.hpp>
#include <rondo/os/json_append_file.hpp>
#include <rondo/util/json_string.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

// Events are placed by the wall clock, since hosts have no other clock in common.
inline interval wall_time() { return std::chrono::system_clock::now().time_since_epoch(); }

class timeline {
 public:
  // A collective; or, if `number` is zero, a send, a receive or a set-up.
  struct event {
    std::uint64_t track = 0, number = 0;
    instant begin, end;
    interval waited{};
    call_header made{};
    p2p_args message{};        // a collective uses only its source location
    std::string_view setup{};  // "shrink", "grow" or "subgroup", which is shown only while it is under way
  };

  // The file is `stem` plus ".json". Time counts from the wall time `origin`.
  timeline(std::string stem, interval origin, int rank, int size, std::string_view name)
      : stem_{std::move(stem)},
        origin_{clock::now() - (wall_time() - origin)},
        rank_{rank},
        size_{size},
        file_{stem_ + ".json"} {
    pending_.reserve(capacity);
    metadata_ = line("M", "process_name", 0, text(R"("args":{"name":)", json_string(name), "}")) +
                line("M", "process_sort_index", 0, text(R"("args":{"sort_index":)", rank, "}"));
    thread_.start([this] { serve(); });
  }

  // Writes the remaining events. Returns the reason if the file is incomplete, and otherwise an empty string.
  std::string finish() {
    thread_.stop();
    return write_error_;
  }

  std::uint64_t open_track(std::string_view name) {
    const std::scoped_lock guard{lock_};
    note(line("M", "thread_name", ++tracks_, text(R"("args":{"name":)", json_string(name), "}")));
    return tracks_;
  }

  // For a collective that begins, or another wait in which the program sleeps. A track has at most one of each.
  [[gnu::noinline]] void begin(const event& e) {
    const std::scoped_lock guard{lock_};
    if (const auto known = find_open(e.track, e.number); known != open_.end()) {
      known->call.message = e.message;
    } else {
      open_.push_back({.call = e, .next_shown = e.begin + shown_after});
    }
  }

  void end_wait(std::uint64_t track) {
    const std::scoped_lock guard{lock_};
    if (const auto known = find_open(track, 0); known != open_.end()) open_.erase(known);
  }

  // For a call that has ended.
  [[gnu::noinline]] void add(const event& e) {
    const std::scoped_lock guard{lock_};
    bool was_shown = false;
    if (const auto known = e.number != 0 ? find_open(e.track, e.number) : open_.end(); known != open_.end()) {
      was_shown = known->shown;
      open_.erase(known);
    }
    if (was_shown) {
      note(line("E", name_of(e), e.track, at(e.end)) + waiting_slice(e));
    } else if (pending_.size() < capacity) {
      pending_.push_back(e);
    } else {
      ++dropped_;
    }
    if (pending_.size() == capacity / 4) thread_.wake();
  }

  void mark(std::uint64_t track, std::string_view name, std::string_view words) {
    const std::scoped_lock guard{lock_};
    note(marker(track, name, words));
    thread_.wake();
  }

 private:
  static constexpr std::size_t capacity = 1 << 15;
  static constexpr interval shown_after = 250ms;

  struct open_call {
    event call;
    instant next_shown;
    bool shown = false;
  };

  std::vector<open_call>::iterator find_open(std::uint64_t track, std::uint64_t number) {
    return std::ranges::find_if(
        open_, [&](const open_call& each) { return each.call.track == track && each.call.number == number; });
  }

  void note(const std::string& one) {
    if (metadata_.size() < (1 << 20)) {
      metadata_ += one;
    } else {
      ++dropped_;
    }
  }

  [[nodiscard]] static std::string microseconds(interval length) {
    const std::int64_t ns = std::max(length, interval{}) / 1ns;
    return text(ns / 1000, ".", text(1000 + (ns % 1000)).substr(1));
  }
  [[nodiscard]] std::string at(instant when) const { return text(R"("ts":)", microseconds(when - origin_)); }

  // A thread's id must differ from every process's, and from every other thread's in the job.
  [[nodiscard]] std::string line(std::string_view phase, std::string_view name, std::uint64_t track,
                                 std::string_view rest) const {
    return text(R"(,{"ph":")", phase, R"(","name":)", json_string(name), R"(,"pid":)", rank_, R"(,"tid":)",
                ((track * static_cast<unsigned>(size_)) + static_cast<unsigned>(rank_)) % (1U << 31), ",", rest, "}\n");
  }

  [[nodiscard]] std::string marker(std::uint64_t track, std::string_view name, std::string_view words) const {
    return line("i", name, track,
                text(at(clock::now()), R"(,"s":"t","args":{"text":)", json_string(words.substr(0, 4000)), "}"));
  }

  [[nodiscard]] static std::string words_for(const event& e) {
    if (!e.setup.empty()) return std::string{e.setup};
    return e.number == 0 ? e.message.to_string() : to_string(e.made, e.message.where);
  }

  [[nodiscard]] static std::string name_of(const event& collective_call) {
    if (collective_call.made.kind == collective::refused) return "refused";
    const std::string words = to_string(collective_call.made, {});
    return words.substr(0, words.find(' '));
  }

  [[nodiscard]] static std::string arguments_of(const event& e) {
    return text(R"(,"args":{"call":)", e.number, R"(,"text":)", json_string(words_for(e)), "}");
  }

  [[nodiscard]] std::string span_of(const event& e, interval length) const {
    return text(at(e.begin), R"(,"dur":)", microseconds(length));
  }

  [[nodiscard]] std::string waiting_slice(const event& e) const {
    return e.waited == interval{} ? "" : line("X", "waiting", e.track, span_of(e, std::min(e.waited, e.end - e.begin)));
  }

  // A viewer draws a slice with no end as far as the file's last event. So a marker follows each time that the call's
  // age has doubled, which also keeps a job that hangs for days from filling the disk.
  [[gnu::cold]] std::string format_open_calls(bool for_the_last_time) {
    const instant now = clock::now();
    std::string lines;
    for (open_call& each : open_) {
      if (now < each.next_shown && !for_the_last_time) continue;
      const event& e = each.call;
      if (!std::exchange(each.shown, true) && e.number != 0)
        lines += line("B", name_of(e), e.track, at(e.begin) + arguments_of(e));
      lines += marker(e.track, "under way", text(words_for(e), ", for ", to_string(now - e.begin)));
      each.next_shown = now + (now - e.begin);
    }
    return lines;
  }

  // Sends and receives may overlap in time, which a thread's slices may not, so they become async events.
  [[gnu::cold]] std::string format_event(const event& e) {
    if (e.number == 0) {
      const std::string name = e.message.sends ? "send" : "recv";
      const std::string id = text(R"(,"cat":"message","id2":{"local":")", ++messages_, R"("})");
      return line("b", name, e.track,
                  text(at(e.begin), id, R"(,"args":{"text":)", json_string(e.message.to_string()), "}")) +
             line("e", name, e.track, at(e.end) + id);
    }
    return line("X", name_of(e), e.track, span_of(e, e.end - e.begin) + arguments_of(e)) + waiting_slice(e);
  }

  [[gnu::cold]] void serve() {
    std::vector<event> taken;
    try {
      taken.reserve(capacity);
      for (bool more = true; more; taken.clear()) {
        os::poll_set nothing;
        more = thread_.sleep(nothing, 500ms);
        std::unique_lock guard{lock_};
        taken.swap(pending_);
        std::string lines = std::exchange(metadata_, {});
        if (dropped_ != 0)
          lines += marker(1, "gap", text(std::exchange(dropped_, 0), " events came faster than they could be written"));
        const std::string under_way = format_open_calls(!more);
        guard.unlock();
        for (const event& e : taken) {
          if (lines.size() > (1 << 20)) write(std::exchange(lines, {}));
          lines += format_event(e);
        }
        lines += under_way;
        if (!lines.empty()) write(std::move(lines));
      }
    } catch (const error& exception) {
      write_error_ = exception.message();
    } catch (const std::exception& exception) {
      write_error_ = exception.what();
    }
  }

  // A rank that cannot get the lock on the job's file changes to a file of its own, for good.
  void write(std::string lines) {
    if (!has_own_file_ && !file_.lock()) {
      file_ = os::json_append_file{text(stem_, "-rank", rank_, ".json")};
      has_own_file_ = true;
    }
    file_.append(std::move(lines));
  }

  std::string stem_;
  instant origin_;
  int rank_, size_;

  // Only the thread uses these, until it has stopped.
  os::json_append_file file_;
  bool has_own_file_ = false;
  std::uint64_t messages_ = 0;
  std::string write_error_;

  std::mutex lock_;  // guards all below
  std::vector<event> pending_;
  std::vector<open_call> open_;
  std::string metadata_;
  std::uint64_t tracks_ = 0, dropped_ = 0;

  os::service_thread thread_;  // last, so that it stops first
};

}  // namespace rondo::detail
