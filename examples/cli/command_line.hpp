// The command-line parser that all of rondo's tools share. CLI11 does the parsing, and since it is slow to compile,
// only command_line.cpp includes it. Every mistake of the user's throws std::invalid_argument, with a message that
// names it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cli {

// A value as the user typed it, and the flag that it was given for.
struct argument {
  std::string flag;
  std::string value;

  // Throws `FLAG takes EXPECTED, not "VALUE"`.
  [[noreturn]] void reject(const std::string& expected) const;

  [[nodiscard]] int number(int least, int most = 1'000'000'000) const;
};

// Declare the flags, and then parse. -h, --help and --version are always there. A long flag cannot be abbreviated,
// because a later release's flag might make the abbreviation ambiguous.
class command_line {
 public:
  using handler = std::function<void(const argument&)>;

  // --help prints `usage` as it is. The tools lay out their own, because CLI11's layout differs among its versions.
  command_line(std::string tool, std::string_view version, std::string usage);

  // `names` is "--ranks" or "-n,--ranks", and messages use the first. A repeated flag calls its handler each time.
  void add_option(std::string names, handler on_value);
  void add_switch(std::string names, bool& is_set);

  // `--flag=VALUE`, or `--flag` alone for `implied`. The next word is never taken for the value.
  void add_optional_value(std::string names, std::string implied, handler on_value);

  // Another spelling of a flag, for one that CLI11 cannot declare, such as mpirun's -np.
  void add_alias(std::string alias, std::string name);

  // Calls the handlers, and returns the operands: the words that are neither flags nor their values. Returns nothing
  // after it has printed the help or the version.
  std::optional<std::vector<std::string>> parse(int argc, char** argv);

  // The same for a tool that runs another program. The first operand ends the flags, and it and all words after it are
  // returned as they were typed.
  std::optional<std::vector<std::string>> parse_until_command(int argc, char** argv);

  // Whether the user gave the flag of that long name.
  [[nodiscard]] bool has(std::string_view long_name) const;

 private:
  enum class value_rule : std::uint8_t { required, optional, none };

  struct flag {
    std::string names;
    value_rule value;
    std::string implied;
    handler on_value;
    bool given = false;

    [[nodiscard]] std::string first_name() const { return names.substr(0, names.find(',')); }
    [[nodiscard]] std::string long_name() const { return names.substr(names.find("--")); }
  };

  // A word for CLI11, and the index in argv that it came from.
  struct word {
    std::string text;
    int index;
  };

  [[nodiscard]] std::vector<word> normalize(int argc, char** argv) const;
  std::optional<std::vector<std::string>> parse(int argc, char** argv, bool until_command);

  std::string tool_, version_, usage_;
  std::vector<flag> flags_;
  std::vector<std::pair<std::string, std::string>> aliases_;
};

// Throws for the first operand beyond `most`.
void limit_operands(const std::vector<std::string>& operands, std::size_t most);

}  // namespace cli
