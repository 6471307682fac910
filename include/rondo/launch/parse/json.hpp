// A small JSON reader for launchers' variables, such as TF_CONFIG. It validates the whole text, and keeps numbers as
// text.
#pragma once

#include <cstdint>
#include <rondo/config/settings.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace rondo::detail {

// NOLINTBEGIN(misc-no-recursion): the depth is limited
struct json {
  static constexpr std::size_t max_bytes = 1 << 20;
  static constexpr int max_depth = 32;

  enum kind : std::uint8_t { null, boolean, number, string, array, object };

  kind type = null;
  std::string key{};     // if this is a member of an object
  std::string scalar{};  // the text of a string or a number
  std::vector<json> items{};

  // Looks up a member by a lower-case key, ignoring case. A missing member is null. Of duplicates the last wins, as in
  // Python.
  [[nodiscard]] const json& operator[](std::string_view wanted) const {
    static const json absent;
    const json* found = &absent;
    for (const json& item : items)
      if (type == object && keyword(item.key) == wanted) found = &item;
    return *found;
  }
};

class json_reader {
 public:
  static json read(const setting& source) {
    if (source.value.size() > json::max_bytes) source.refuse(text("it is longer than ", json::max_bytes, " bytes"));
    json_reader in{source};
    in.accept("\xef\xbb\xbf");  // a byte order mark
    json document = in.value(1);
    in.skip_space();
    if (!in.rest_.empty()) in.expected("the end");
    return document;
  }

 private:
  explicit json_reader(const setting& source) : source_{source}, rest_{source.value} {}

  [[noreturn, gnu::cold]] void expected(std::string_view what) const {
    source_.refuse(text("it is not JSON: expected ", what, " at byte ", source_.value.size() - rest_.size() + 1,
                        ", but found ", rest_.empty() ? "the end" : in_quotes(rest_.substr(0, 12))));
  }

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  std::string_view take_all(std::string_view characters) { return take(rest_.find_first_not_of(characters)); }
  void skip_space() { take_all(" \t\r\n"); }
  // Consumes `word` if it comes next.
  bool accept(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  bool accept_after_space(std::string_view word) {
    skip_space();
    return accept(word);
  }

  [[gnu::cold]] json value(int depth) {
    if (accept_after_space("{")) return members(json::object, "}", depth);
    if (accept("[")) return members(json::array, "]", depth);
    if (accept("\"")) return {.type = json::string, .scalar = rest_of_string()};
    if (accept("null")) return {};
    if (accept("true") || accept("false")) return {.type = json::boolean};
    const std::string_view start = rest_;
    const auto digits = [&](std::string_view what) {
      if (take_all("0123456789").empty()) expected(what);
    };
    accept("-");
    digits("a value");
    if (accept(".")) digits("a digit");
    if (accept("e") || accept("E")) {
      if (!accept("+")) accept("-");
      digits("a digit");
    }
    return {.type = json::number, .scalar = std::string{start.substr(0, start.size() - rest_.size())}};
  }

  // Reads the rest of an array or object. A trailing comma is allowed, since templates that loop over hosts leave one.
  [[gnu::cold]] json members(json::kind type, std::string_view end, int depth) {
    if (depth > json::max_depth) source_.refuse(text("it nests more than ", json::max_depth, " deep"));
    json container{.type = type};
    for (bool more_allowed = true; !accept_after_space(end); more_allowed = accept_after_space(",")) {
      if (!more_allowed) expected(text("a comma or ", in_quotes(end)));
      std::string key;
      if (type == json::object) {
        if (!accept("\"")) expected("a key in double quotes");
        key = rest_of_string();
        if (!accept_after_space(":")) expected("\":\"");
      }
      container.items.push_back(value(depth + 1));
      container.items.back().key = std::move(key);
    }
    return container;
  }

  // Reads a string whose opening quote has been consumed. A \u escape beyond ASCII becomes '?', which is enough because
  // all keys and host names of interest are ASCII.
  [[gnu::cold]] std::string rest_of_string() {
    constexpr std::string_view escapes = "\"\\/bfnrt";
    constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
    for (std::string out;;) {
      out += take(rest_.find_first_of("\"\\"));
      if (accept("\"")) return out;
      if (!accept("\\")) expected("a closing quote");
      if (accept("u")) {
        const std::string code = from_hex(keyword(rest_.substr(0, 4)));
        if (code.size() != 2) expected("four hex digits");
        take(4);
        out += code[0] == 0 && (code[1] & 0x80) == 0 ? code[1] : '?';
      } else {
        if (rest_.empty() || escapes.find(rest_[0]) == std::string_view::npos) expected("an escape");
        out += meanings[escapes.find(take(1))];
      }
    }
  }

  const setting& source_;
  std::string_view rest_;
};
// NOLINTEND(misc-no-recursion)

}  // namespace rondo::detail
