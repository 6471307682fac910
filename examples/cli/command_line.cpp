#include "command_line.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <charconv>
#include <cstdio>
#include <stdexcept>

namespace cli {
namespace {

// What CLI11 records for a switch that was given no value.
constexpr std::string_view bare_switch = "true";

// CLI11 leaves over the operands, the flags that it does not know, and the `--` after which nothing is a flag.
std::vector<std::string> operands_among(const std::vector<std::string>& left_over, bool until_command) {
  std::vector<std::string> operands;
  bool flags_ended = false;
  for (const std::string& word : left_over) {
    if (!flags_ended && word == "--") {
      flags_ended = true;
      continue;
    }
    if (!flags_ended && word.size() > 1 && word.starts_with('-')) throw std::invalid_argument{"unknown option " + word};
    operands.push_back(word);
    if (until_command) flags_ended = true;
  }
  return operands;
}

}  // namespace

void argument::reject(const std::string& expected) const {
  throw std::invalid_argument{flag + " takes " + expected + ", not \"" + value + "\""};
}

int argument::number(int least, int most) const {
  int parsed = 0;
  const auto [end, status] = std::from_chars(value.data(), value.data() + value.size(), parsed);
  if (status != std::errc{} || *end != '\0' || parsed < least || parsed > most)
    reject(least == most ? "only " + std::to_string(least)
                         : "a number from " + std::to_string(least) + " to " + std::to_string(most));
  return parsed;
}

command_line::command_line(std::string tool, std::string_view version, std::string usage)
    : tool_{std::move(tool)}, version_{version}, usage_{std::move(usage)} {}

void command_line::add_option(std::string names, handler on_value) {
  flags_.push_back({std::move(names), value_rule::required, "", std::move(on_value)});
}

void command_line::add_switch(std::string names, bool& is_set) {
  const auto set = [&is_set](const argument& arg) {
    if (arg.value != bare_switch) arg.reject("no value");
    is_set = true;
  };
  flags_.push_back({std::move(names), value_rule::none, "", set});
}

void command_line::add_optional_value(std::string names, std::string implied, handler on_value) {
  flags_.push_back({std::move(names), value_rule::optional, std::move(implied), std::move(on_value)});
}

void command_line::add_alias(std::string alias, std::string name) {
  aliases_.emplace_back(std::move(alias), std::move(name));
}

bool command_line::has(std::string_view long_name) const {
  return std::ranges::any_of(flags_, [&](const flag& each) { return each.given && each.long_name() == long_name; });
}

std::optional<std::vector<std::string>> command_line::parse(int argc, char** argv) { return parse(argc, argv, false); }

std::optional<std::vector<std::string>> command_line::parse_until_command(int argc, char** argv) {
  return parse(argc, argv, true);
}

// Resolves the aliases, and splits `--flag=` into the flag and an empty word. CLI11 would take the next word for that
// flag's value, so that `--csv=$UNSET --mode=fresh` would write a file called --mode=fresh.
std::vector<command_line::word> command_line::normalize(int argc, char** argv) const {
  std::vector<word> words;
  for (int index = 1; index < argc; ++index) {
    std::string text = argv[index];
    for (const auto& [alias, name] : aliases_)
      if (text == alias) text = name;
    const bool has_empty_value = std::ranges::any_of(
        flags_, [&](const flag& each) { return each.value == value_rule::required && each.long_name() + "=" == text; });
    if (has_empty_value) text.pop_back();
    words.push_back({std::move(text), index});
    if (has_empty_value) words.push_back({"", index});
  }
  return words;
}

std::optional<std::vector<std::string>> command_line::parse(int argc, char** argv, bool until_command) {
  CLI::App app;
  app.allow_extras();
  app.prefix_command(until_command);
  app.set_help_flag();
  const CLI::Option* const help = app.add_flag("-h,--help");
  const CLI::Option* const version = app.add_flag("--version");
  for (const flag& each : flags_) {
    switch (each.value) {
      case value_rule::required: app.add_option(each.names)->take_all(); break;
      case value_rule::optional: app.add_flag(each.names + "{" + each.implied + "}")->take_all(); break;
      case value_rule::none: app.add_flag(each.names)->take_all(); break;
    }
  }

  const std::vector<word> words = normalize(argc, argv);
  std::vector<std::string> last_to_first(words.size());  // the order in which CLI11 wants them
  std::ranges::transform(words, last_to_first.rbegin(), &word::text);
  bool value_missing = false;
  try {
    app.parse(last_to_first);
  } catch (const CLI::ArgumentMismatch&) {
    value_missing = true;  // A flag takes any word for its value, so only the last word can lack one.
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument{error.what()};
  }

  if (help->count() > 0) {
    std::fputs(usage_.c_str(), stdout);
    return std::nullopt;
  }
  if (version->count() > 0) {
    std::printf("%s %s\n", tool_.c_str(), version_.c_str());
    return std::nullopt;
  }
  std::vector<std::string> operands = operands_among(app.remaining(), until_command);
  if (value_missing) throw std::invalid_argument{std::string{argv[argc - 1]} + " needs a value"};
  for (flag& each : flags_) {
    for (const std::string& value : app.get_option(each.long_name())->results()) {
      each.given = true;
      each.on_value({each.value == value_rule::none ? each.long_name() : each.first_name(), value});
    }
  }
  // The command comes from argv, because `normalize` may have changed words that are its own.
  if (until_command && !operands.empty())
    operands.assign(argv + words[words.size() - operands.size()].index, argv + argc);
  return operands;
}

void limit_operands(const std::vector<std::string>& operands, std::size_t most) {
  if (operands.size() > most) throw std::invalid_argument{"unexpected argument \"" + operands[most] + "\""};
}

}  // namespace cli
