// A rank's part of the job's timeline, in the Trace Event Format that Perfetto and Chrome open.
//
// Calls add their events to a buffer of fixed size. A thread formats them and appends them to the job's file. In that
// file a rank is a process, and each of its communicators is a thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <rondo/core/user_arguments.hpp>
#include <rondo/os/json_append_file.hpp>
#include <rondo/util/json_string.hpp>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

// Events are placed by the wall clock, since hosts have no other clock in common.
inline interval wall_time() { return std::chrono::system_clock::now().time_since_epoch(); }

class timeline {
 public:
  // A collective; or, if `number` is zero, a send or a receive.
  struct event {
    std::uint64_t track = 0, number = 0;
    instant begin, end;
    interval waited{};
    call_header made{};
    p2p_args message{};  // a collective uses only its source location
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

  [[gnu::noinline]] void add(const event& e) {
    const std::scoped_lock guard{lock_};
    if (pending_.size() < capacity) {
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

  // Sends and receives may overlap in time, which a thread's slices may not, so they become async events.
  [[gnu::cold]] std::string format_event(const event& e) {
    if (e.number == 0) {
      const std::string name = e.message.sends ? "send" : "recv";
      const std::string id = text(R"(,"cat":"message","id2":{"local":")", ++messages_, R"("})");
      return line("b", name, e.track,
                  text(at(e.begin), id, R"(,"args":{"text":)", json_string(e.message.to_string()), "}")) +
             line("e", name, e.track, at(e.end) + id);
    }
    const auto slice = [&](interval length) { return text(at(e.begin), R"(,"dur":)", microseconds(length)); };
    const std::string words = to_string(e.made, e.message.where);
    return line("X", e.made.kind == collective::refused ? "refused" : words.substr(0, words.find(' ')), e.track,
                text(slice(e.end - e.begin), R"(,"args":{"call":)", e.number, R"(,"text":)", json_string(words), "}")) +
           (e.waited == interval{} ? "" : line("X", "waiting", e.track, slice(std::min(e.waited, e.end - e.begin))));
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
        guard.unlock();
        for (const event& e : taken) {
          if (lines.size() > (1 << 20)) write(std::exchange(lines, {}));
          lines += format_event(e);
        }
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
  std::string metadata_;
  std::uint64_t tracks_ = 0, dropped_ = 0;

  os::service_thread thread_;  // last, so that it stops first
};

}  // namespace rondo::detail
