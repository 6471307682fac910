// For --output and --error: the files that ranks write to in place of the launcher's streams.
#pragma once

#include <map>
#include <string>

#include "posix.hpp"

namespace launcher {

// Whether `pattern` has %r or %t, and no other % than in those, in %h and in %%.
bool is_rank_pattern(const std::string& pattern);

// One file for each of this host's ranks. A rank writes to it directly, so nothing is lost if the launcher is killed.
// The files are appended to, because a restarted rank, a newcomer or a second run gets the same name.
class rank_files {
 public:
  // Opens all the files, and makes their folders. An empty pattern gives no files.
  rank_files(const std::string& pattern, int first_rank, int ranks);

  // -1 and an empty name, if there are no files.
  [[nodiscard]] int fd(int rank) const { return files_.empty() ? -1 : files_.at(rank).opened.get(); }
  [[nodiscard]] std::string name(int rank) const { return files_.empty() ? "" : files_.at(rank).name; }

 private:
  struct file {
    std::string name;
    descriptor opened;
  };

  std::map<int, file> files_;
};

}  // namespace launcher
