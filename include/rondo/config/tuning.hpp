// A tuning table: which algorithm to take for which calls. The first rule that fits a call decides.
//
//   rondo-tuning 1
//   # collective  ranks  hosts  from  to    algorithm
//   allreduce     16     *      64K   4M    halving_doubling
#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <memory>
#include <rondo/config/algorithm.hpp>
#include <rondo/config/setting_value.hpp>
#include <rondo/core/call_header.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

struct tuning_rule {
  collective kind;
  algorithm name;
  std::uint64_t ranks, hosts;  // 0 for any
  std::uint64_t from, to;      // bytes of the vector, or of the longest share
};

class tuning_table {
 public:
  static constexpr std::string_view heading = "rondo-tuning 1";

  tuning_table() = default;

  [[gnu::cold]] tuning_table(const setting& path, std::string_view content) {
    if (content.starts_with("\xef\xbb\xbf")) content.remove_prefix(3);
    bool has_heading = false;
    std::size_t number = 0;
    for (std::size_t end = 0; !content.empty(); content.remove_prefix(std::min(end + 1, content.size()))) {
      end = std::min(content.find_first_of("\r\n"), content.size());
      const line words{path, ++number, content.substr(0, std::min(end, content.substr(0, end).find('#')))};
      if (content.substr(end).starts_with("\r\n")) ++end;
      if (words.all.empty()) continue;
      if (has_heading) {
        rules.push_back(words.rule());
      } else {
        words.require_heading();
      }
      has_heading = true;
    }
    if (!has_heading) path.refuse(text("a table must start with the line \"", heading, "\""));
  }

  // Reads the file that the setting names. The table is empty if it names none.
  static tuning_table load(const setting& path) {
    if (path.value.empty()) return {};
    std::string content((1 << 20) + 1, '\0');
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file{std::fopen(path.value.c_str(), "re"), std::fclose};
    const std::size_t length = file ? std::fread(content.data(), 1, content.size(), file.get()) : 0;
    if (!file || std::ferror(file.get()) != 0) path.refuse(text("cannot read it: ", std::strerror(errno)));
    if (length == content.size()) path.refuse("a table may have up to 1 MiB");
    return {path, std::string_view{content}.substr(0, length)};
  }

  // Ranks compare this text, so it is the same for two tables with the same rules, whatever their comments and spacing.
  [[nodiscard]] std::string to_string() const {
    std::uint64_t digest = 0;
    for (const tuning_rule& rule : rules)
      for (const std::uint64_t word : {static_cast<std::uint64_t>(rule.kind), static_cast<std::uint64_t>(rule.name),
                                       rule.ranks, rule.hosts, rule.from, rule.to})
        digest = hash_combine(digest, word);
    return rules.empty() ? "" : text(", and ", rules.size(), " tuning rules that hash to ", digest);
  }

  std::vector<tuning_rule> rules;

 private:
  // The words of one line of the file.
  struct line {
    line(const setting& from, std::size_t at, std::string_view words) : path{from}, number{at} {
      for (words = trimmed(words); !words.empty(); words = trimmed(words.substr(all.back().size())))
        all.push_back(words.substr(0, words.find_first_of(" \t")));
    }

    [[noreturn]] void refuse(const auto&... why) const { path.refuse(text("line ", number, ": ", why...)); }

    void require_heading() const {
      if (all.size() != 2 || keyword(all[0]) != "rondo_tuning") refuse("a table must start with \"", heading, "\"");
      if (all[1] != "1") refuse("this rondo reads version 1 of the format, not ", in_quotes(all[1]));
    }

    [[nodiscard, gnu::cold]] tuning_rule rule() const {
      if (all.size() != 6) refuse("expected 6 words (collective, ranks, hosts, from, to, algorithm), not ", all.size());
      const auto kind = static_cast<collective>(
          std::ranges::find(collectives, keyword(all[0]), &collective_traits::name) - collectives.begin());
      if (!has_algorithm(kind, algorithm::automatic))
        refuse("there is no collective ", in_quotes(all[0]),
               all[0].ends_with('v') ? "; a rule for the even form covers it" : "");
      const auto name =
          static_cast<algorithm>(std::ranges::find(algorithm_names, keyword(all[5])) - algorithm_names.begin());
      if (!has_algorithm(kind, name)) {
        std::string known;
        for (std::size_t i = 0; i < algorithm_names.size(); ++i)
          if (has_algorithm(kind, static_cast<algorithm>(i))) known += text(i == 0 ? "" : ", ", algorithm_names.at(i));
        refuse(all[0], " has no algorithm ", in_quotes(all[5]), "; it has ", known);
      }
      const tuning_rule result{kind, name, count(all[1]), count(all[2]), size(all[3], 0), size(all[4], UINT64_MAX)};
      if (result.from > result.to) refuse("the first size is larger than the last");
      return result;
    }

    [[nodiscard]] std::uint64_t count(std::string_view word) const {
      const int found = parse_int(word, 1, INT32_MAX).value_or(0);
      if (found == 0 && word != "*") refuse("expected a positive number or *, not ", in_quotes(word));
      return static_cast<std::uint64_t>(found);
    }

    [[nodiscard]] std::uint64_t size(std::string_view word, std::uint64_t any) const {
      if (word == "*") return any;
      const std::size_t unit = std::string_view{"kmg"}.find(keyword(word).back()) + 1;
      const std::optional<int> found = parse_int(word.substr(0, word.size() - (unit != 0 ? 1 : 0)), 0, INT32_MAX);
      if (!found) refuse("expected a size such as 512, 64K, 4M or 8G, or *, not ", in_quotes(word));
      return static_cast<std::uint64_t>(*found) << (10 * unit);
    }

    const setting& path;
    std::size_t number;
    std::vector<std::string_view> all;
  };
};

}  // namespace rondo::detail
