// Finds calls in a batch whose buffers overlap. Fusion reorders a batch's calls, so none may write what another reads
// or writes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <rondo/core/arg_error.hpp>
#include <rondo/core/call_header.hpp>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

namespace rondo::detail {

class overlap_checker {
 public:
  void add(buffer_view in, buffer_view out, std::source_location where) { add_part(in, out, where, true); }

  // For a call whose buffers come in several parts. An input and an output count as one if they overlap.
  void add_part(buffer_view in, buffer_view out, std::source_location where, bool begins_call) {
    if (begins_call) ++calls_;
    const auto span_of = [&](buffer_view e, bool written) {
      const auto first = reinterpret_cast<std::uintptr_t>(e.data);
      return span{first, first + (e.count * e.element_size), written, calls_, where};
    };
    span read = span_of(in, false);
    span written = span_of(out, true);
    if (overlap(in, out)) {
      written = {std::min(read.first, written.first), std::max(read.end, written.end), true, calls_, where};
      read.end = read.first;
    }
    for (const span& s : {read, written})
      if (s.first != s.end) spans_.push_back(s);
  }

  // Names two calls that overlap, or returns an empty string. Either way it forgets all calls.
  std::string take_error() {
    calls_ = 0;
    std::vector<span> all = std::exchange(spans_, {});
    std::ranges::sort(all, {}, &span::first);
    span furthest;
    span furthest_written;
    for (const span& s : all) {
      if (const span& earlier = s.written ? furthest : furthest_written; s.first < earlier.end)
        return text("its calls ", earlier.call, to_string(earlier.where), " and ", s.call, to_string(s.where),
                    " share memory that one of them writes; put them in separate batches");
      if (s.end > furthest.end) furthest = s;
      if (s.written && s.end > furthest_written.end) furthest_written = s;
    }
    return "";
  }

 private:
  struct span {
    std::uintptr_t first = 0, end = 0;
    bool written = false;
    std::size_t call = 0;  // the first is 1
    std::source_location where;
  };

  std::vector<span> spans_;
  std::size_t calls_ = 0;
};

}  // namespace rondo::detail
