// The stand-in runtime's stream capture and graphs.
#include <algorithm>
#include <ranges>
#include <span>
#include <utility>

#include "driver.hpp"

namespace emulator {
namespace {

bool has(const auto& range, const auto& value) { return std::ranges::find(range, value) != std::ranges::end(range); }

bool blocking_stream_is_captured(int device) {
  return std::ranges::any_of(state().streams,
                             [&](stream* s) { return s->blocking && s->device == device && s->capture != nullptr; });
}

// HIP ends the capture of each fork, and of its forks, without looking for cycles.
bool forks_form_cycle(const graph& g) {
  std::set<stream*> reached{g.streams[0]};
  for (std::size_t depth = 0; depth < g.streams.size(); ++depth) {
    std::set<stream*> next;
    for (const auto& [parent, child] : g.forks)
      if (reached.contains(parent)) next.insert(child);
    reached = std::move(next);
  }
  return !reached.empty();
}

bool is_joined(graph& g) {
  std::set<const graph_node*> needed{g.streams[0]->dependencies.begin(), g.streams[0]->dependencies.end()};
  for (const graph_node& node : g.nodes) needed.insert(node.dependencies.begin(), node.dependencies.end());
  return needed.size() == g.nodes.size();
}

// Of the nodes that are ready, the one captured last goes first, so that a missing edge shows.
std::vector<const graph_node*> launch_order(const graph& g) {
  std::vector<const graph_node*> order;
  while (order.size() < g.nodes.size())
    order.push_back(&*std::ranges::find_if(g.nodes | std::views::reverse, [&](const graph_node& node) {
      return !has(order, &node) && std::ranges::all_of(node.dependencies, [&](auto* d) { return has(order, d); });
    }));
  return order;
}

status launch(const graph& g, stream* s, std::size_t nodes) {
  return enter([&](driver_lock&) {
    std::vector<const graph_node*> order = launch_order(g);
    order.resize(std::min(nodes, order.size()));
    for (const graph_node* const node : order) enqueue(s, node->body);
  });
}

}  // namespace

void require_in_capture(graph& capture, bool holds, status otherwise) {
  capture.invalidated |= !holds;
  require(holds, otherwise);
}

void require_legacy_stream_usable(int device) {
  for (const stream* const s : state().streams)
    if (s->blocking && s->device == device && s->capture != nullptr) s->capture->invalidated = true;
  require(!blocking_stream_is_captured(device), status::capture_implicit);
}

void require_unsafe_call_allowed() {
  const capture_mode mode = own_thread().mode;
  bool allowed = true;
  for (graph* const g : state().captures) {
    const bool forbids = g->thread == std::this_thread::get_id()
                             ? mode != capture_mode::relaxed && g->mode != capture_mode::relaxed
                             : mode == capture_mode::global && g->mode == capture_mode::global;
    g->invalidated |= forbids;
    allowed &= !forbids;
  }
  require(allowed, status::capture_unsupported);
}

void wait_in_capture(stream& waiter, const event& e) {
  const auto found = std::ranges::find(state().captures, e.capture, &graph::id);
  require(found != state().captures.end(), status::invalid_value);
  graph& g = **found;
  require_in_capture(g, waiter.capture == nullptr || waiter.capture == &g, status::capture_merge);
  if (std::exchange(waiter.capture, &g) == nullptr) g.streams.push_back(&waiter);
  if (&waiter != g.streams[0]) g.forks.emplace(e.recorder, &waiter);
  for (const graph_node* const node : e.nodes)
    if (!has(waiter.dependencies, node)) waiter.dependencies.push_back(node);
}

void add_node(stream& s, work body) {
  require(!s.capture->invalidated, status::capture_invalidated);
  const std::set<const graph_node*> distinct{s.dependencies.begin(), s.dependencies.end()};
  require(distinct.size() == s.dependencies.size(), status::invalid_value);
  s.dependencies = {&s.capture->nodes.emplace_back(graph_node{std::move(body), s.dependencies})};
}

status thread_exchange_stream_capture_mode(capture_mode* mode) {
  std::swap(*mode, own_thread().mode);
  return status::success;
}

status stream_begin_capture(stream* s, capture_mode mode) {
  return enter([&](driver_lock&) {
    require(s != nullptr && s->capture == nullptr, status::capture_unsupported);
    s->capture = new graph{++state().last_capture, mode, std::this_thread::get_id(), {s}};
    state().captures.push_back(s->capture);
  });
}

status stream_end_capture(stream* s, graph** captured) {
  return enter([&](driver_lock&) {
    require(s->capture != nullptr && s->capture->streams[0] == s, status::invalid_value);
    std::unique_ptr<graph> g{s->capture};
    if (config().hip && forks_form_cycle(*g)) crash("hipStreamEndCapture recurses without end");
    const bool joined = is_joined(*g);
    for (stream* const each : g->streams) {
      each->capture = nullptr;
      each->dependencies.clear();
    }
    std::erase(state().captures, g.get());
    require(!g->invalidated, status::capture_invalidated);
    require(joined, status::capture_unjoined);
    *captured = g.release();
  });
}

status stream_get_capture_info(stream* s, capture_status* progress, unsigned long long* id, graph** captured,
                               const graph_node* const** dependencies, std::size_t* count) {
  return enter([&](driver_lock&) {
    require(s != nullptr || !config().hip, status::invalid_value);
    require(s != nullptr || !blocking_stream_is_captured(own_thread().device), status::capture_implicit);
    const stream& asked = resolve(s);
    *progress = capture_status::none;
    if (asked.capture == nullptr) return;
    *progress = asked.capture->invalidated ? capture_status::invalidated : capture_status::active;
    if (id != nullptr) *id = asked.capture->id;
    if (captured != nullptr) *captured = asked.capture;
    if (dependencies != nullptr) *dependencies = asked.dependencies.data();
    if (count != nullptr) *count = asked.dependencies.size();
  });
}

// ROCm 5 lists a node again that is there already.
status stream_update_capture_dependencies(stream* s, const graph_node** nodes, std::size_t count, unsigned /*flags*/) {
  return enter([&](driver_lock&) {
    require(s != nullptr && s->capture != nullptr, status::invalid_value);
    for (const graph_node* const node : std::span{nodes, count})
      if ((config().hip && config().rocm == 5) || !has(s->dependencies, node)) s->dependencies.push_back(node);
  });
}

status graph_instantiate_with_flags(graph** ready, graph* captured, unsigned long long /*flags*/) {
  return enter([&](driver_lock&) {
    ++captured->owners;
    *ready = captured;
  });
}

status graph_upload(graph* ready, stream* s) { return launch(*ready, s, 0); }
status graph_launch(graph* ready, stream* s) { return launch(*ready, s, SIZE_MAX); }
void launch_part(graph* captured, stream* s, std::size_t nodes) { launch(*captured, s, nodes); }

status graph_destroy(graph* g) {
  return enter(
      [&](driver_lock&) {
        if (--g->owners == 0) delete g;
      },
      true);
}

}  // namespace emulator
