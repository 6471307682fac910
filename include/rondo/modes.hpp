// The ways to say how a call runs: `within`, then `async`, then `batch`. Each has all the calls, and refers to its
// communicator, which must outlive it.
#pragma once

#include <memory>
#include <rondo/calls.hpp>
#include <rondo/core/overlap_finder.hpp>
#include <rondo/request.hpp>
#include <source_location>
#include <string>
#include <type_traits>
#include <utility>

namespace rondo {
namespace detail {

// What has been said in front of a call.
struct mode {
  session* engine;
  interval timeout;
  completion_callback on_completion{};
};

}  // namespace detail

// Collects calls, and sends nothing until it is run. `Result` is void, or a request. Whatever it refuses
// takes a number, a message too, since this rank's next batch must not pair up with the others' present one.
template <class Device, class Result>
class [[nodiscard]] basic_batch : public detail::calls<basic_batch<Device, Result>, Device, void, true> {
 public:
  explicit basic_batch(detail::mode how) : how_{std::move(how)} {}

  // Afterwards the batch is empty, and can be filled again.
  Result run(std::source_location where = std::source_location::current()) {
    detail::session& s = *how_.engine;
    detail::bundle all = std::exchange(calls_, {});
    std::string complaint = buffers_.take_complaint();
    for (const detail::flaw found : {detail::flaw_in_timeout(how_.timeout), all.excess(s)})
      if (found) complaint = explain(found);
    if (!complaint.empty()) s.refuse_early(where, detail::text("the batch at ", detail::spell(where), ": ", complaint));

    const auto submit = [&] {
      return detail::request_access::submit<Device>(s, std::move(all), how_.timeout, how_.on_completion);
    };
    if constexpr (!std::is_void_v<Result>) {
      return submit();
    } else if (all.messages.empty()) {
      s.take_turn();
      s.on_terms({how_.timeout}, [&] { detail::fusion<Device>{s}.run(all.collectives); });
    } else if (all.collectives.empty()) {
      detail::exchange_messages(s, all.messages, how_.timeout);
    } else {
      submit().wait();  // a thread of the library's moves the messages meanwhile
    }
  }

 private:
  friend detail::calls<basic_batch, Device, void, true>;

  template <detail::collective Kind>
  void issue(const detail::arguments& given, auto callable, std::source_location where) {
    const detail::order& o = calls_.add<Kind>(*how_.engine, given, callable, where);

    const bool only_sends = Kind == detail::collective::broadcast && o.task.in != nullptr;
    buffers_.add(o.task.in != nullptr ? given.in : detail::extent{},
                 o.task.out != nullptr && !only_sends ? given.out : detail::extent{}, where);
  }

  void exchange(const detail::message_order& receive, const detail::message_order& send) {
    detail::message_pair pair{{receive}, {send}};
    if (const std::string complaint = pair.complaint(how_.engine->size()); !complaint.empty())
      how_.engine->refuse_early(send.where, complaint);
    buffers_.add(send.peer != no_rank ? send.data : detail::extent{},
                 receive.peer != no_rank ? receive.data : detail::extent{}, send.where);
    calls_.messages.push_back(std::move(pair));
  }

  detail::mode how_;
  detail::bundle calls_;
  detail::overlap_finder buffers_;
};

// Its calls return a request at once, and advance in the background.
template <class Device>
class [[nodiscard]] async_calls : public detail::calls<async_calls<Device>, Device, request, true> {
 public:
  explicit async_calls(detail::mode how) : how_{std::move(how)} {}

  [[nodiscard]] basic_batch<Device, request> batch() const { return basic_batch<Device, request>{how_}; }

 private:
  friend detail::calls<async_calls, Device, request, true>;

  template <detail::collective Kind>
  request issue(const detail::arguments& given, auto callable, std::source_location where) {
    detail::session& s = *how_.engine;
    detail::bundle one;
    one.add<Kind>(s, given, callable, where, detail::flaw_in_timeout(how_.timeout));
    return detail::request_access::submit<Device>(s, std::move(one), how_.timeout, how_.on_completion);
  }

  request exchange(const detail::message_order& receive, const detail::message_order& send) {
    detail::bundle one;
    one.messages.push_back({{receive}, {send}});
    const detail::flaw late = detail::flaw_in_timeout(how_.timeout);
    const std::string complaint =
        one.messages[0].complaint(how_.engine->size(), late ? late : one.excess(*how_.engine));
    if (!complaint.empty()) how_.engine->reject(complaint);
    return detail::request_access::submit<Device>(*how_.engine, std::move(one), how_.timeout, how_.on_completion);
  }

  detail::mode how_;
};

// Its calls have a timeout of their own.
template <class Device>
class [[nodiscard]] timed_calls : public detail::calls<timed_calls<Device>, Device, void, false> {
 public:
  timed_calls(detail::session& engine, detail::interval timeout) : engine_{&engine}, timeout_{timeout} {}

  [[nodiscard]] async_calls<Device> async(detail::completion_callback on_completion = {}) const {
    return async_calls<Device>{{engine_, timeout_, std::move(on_completion)}};
  }
  [[nodiscard]] basic_batch<Device, void> batch() const { return basic_batch<Device, void>{{engine_, timeout_}}; }

 private:
  friend detail::calls<timed_calls, Device, void, false>;

  template <detail::collective Kind>
  void issue(const detail::arguments& given, auto /*callable*/, std::source_location where) {
    detail::session& s = *engine_;
    s.take_turn();
    s.on_terms({timeout_}, [&] { s.run<Kind>(given, where, detail::flaw_in_timeout(timeout_)); });
  }

  void exchange(const detail::message_order& receive, const detail::message_order& send) {
    detail::exchange_messages(*engine_, detail::message_pair{{receive}, {send}}, timeout_);
  }

  detail::session* engine_;
  detail::interval timeout_;
};

}  // namespace rondo
