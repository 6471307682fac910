// Expands Slurm's compressed node lists, such as "a[01-03,07],r[1-2]n[1-4]", and task counts, such as "2(x3),1".
#pragma once

#include <rondo/core/placement.hpp>
#include <rondo/launch/parse/host_port.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rondo::detail {

inline constexpr std::size_t max_nodes = 1 << 16;
inline constexpr std::size_t max_node_list_bytes = 1 << 20;

inline void check_node_limits(std::size_t count, const setting& source) {
  if (source.value.size() > max_node_list_bytes)
    source.refuse(text("it is longer than ", max_node_list_bytes, " bytes"));
  if (count > max_nodes) source.refuse(text("it lists more than ", max_nodes, " nodes"));
}

// Expands the text between brackets, such as "01-03,07". Numbers are padded with zeros to the width of their range's
// first.
[[gnu::cold]] inline std::vector<std::string> expand_ranges(std::string_view ranges, const setting& source) {
  constexpr int largest = 999'999'999;
  std::vector<std::string> numbers;
  for (const std::string_view range : split(ranges, ',')) {
    const std::vector<std::string_view> ends = split(range, '-');
    const int first = parse_int(ends.front(), 0, largest).value_or(-1);
    const int last = parse_int(ends.back(), 0, largest).value_or(-1);
    if (ends.size() > 2 || first < 0 || last < first || ends.front().size() > 18)
      source.refuse(text(in_quotes(range), " is neither a number nor a rising range such as 01-16"));
    check_node_limits(numbers.size() + static_cast<std::size_t>(last - first) + 1, source);
    for (int number = first; number <= last; ++number) {
      std::string& digits = numbers.emplace_back(text(number));
      if (digits.size() < ends.front().size()) digits.insert(0, ends.front().size() - digits.size(), '0');
    }
  }
  return numbers;
}

// Entries are separated by commas or white space. An entry with several brackets expands to all combinations.
[[gnu::cold]] inline std::vector<std::string> parse_node_list(const setting& source) {
  constexpr std::string_view separators = ", \t\r\n";
  check_node_limits(0, source);
  std::vector<std::string> nodes;
  std::vector<std::string> entry{""};  // the expansions of the current entry so far
  const std::string list = source.value + ",";
  for (std::size_t at = 0; at < list.size(); ++at) {
    if (list[at] == '[') {
      const std::size_t end = list.find(']', at);
      if (end == std::string::npos) source.refuse("a bracket is never closed");
      const std::vector<std::string> numbers =
          expand_ranges(std::string_view{list}.substr(at + 1, end - at - 1), source);
      check_node_limits(nodes.size() + (entry.size() * numbers.size()), source);
      for (const std::string& stem : std::exchange(entry, {}))
        for (const std::string& number : numbers) entry.push_back(stem + number);
      at = end;
    } else if (separators.find(list[at]) != std::string_view::npos) {
      for (std::string& name : std::exchange(entry, {""}))
        if (!name.empty()) nodes.push_back(std::move(name));
      check_node_limits(nodes.size(), source);
    } else {
      if (!host_port::is_host_name_character(list[at]))
        source.refuse(text("a node's name cannot hold ", in_quotes({&list[at], 1})));
      for (std::string& name : entry) name += list[at];
    }
    if (entry.back().size() > host_port::max_host_length)
      source.refuse(text("a node's name has at most ", host_port::max_host_length, " characters"));
  }
  if (nodes.empty()) source.refuse("it lists no node");
  return nodes;
}

// Returns one count for each node: "2(x3),1" gives 2, 2, 2, 1.
[[gnu::cold]] inline std::vector<int> parse_task_counts(const setting& source) {
  check_node_limits(0, source);
  std::vector<int> counts;
  for (const std::string_view run : split(source.value, ',')) {
    const std::size_t open = run.ends_with(')') ? run.find("(x") : std::string_view::npos;
    const std::optional<int> tasks = parse_int(run.substr(0, open), 0, max_ranks);
    const std::optional<int> nodes =
        open == std::string_view::npos ? 1 : parse_int(run.substr(open + 2, run.size() - open - 3), 1, max_ranks);
    if (!tasks || !nodes) source.refuse(text(in_quotes(run), " is no count of tasks such as 4 or 2(x3)"));
    check_node_limits(counts.size() + static_cast<std::size_t>(*nodes), source);
    counts.resize(counts.size() + static_cast<std::size_t>(*nodes), *tasks);
  }
  return counts;
}

}  // namespace rondo::detail
