// Copies a large file from rank 0 to every host, with a progress bar.
//
//   send-checkpoint SOURCE DESTINATION
//
// One rank of each host takes part. Two chunks take turns, so one travels while the other is read or written. A copy
// gets its name only when every host has all of it, so a failure leaves an older checkpoint as it was.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <memory>
#include <rondo/api.hpp>
#include <span>
#include <string>
#include <system_error>
#include <vector>

namespace {

constexpr std::uint64_t chunk_bytes = 8 << 20;

using file = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

void require(bool worked, const std::string& action) {
  if (!worked) throw std::system_error{errno, std::generic_category(), "cannot " + action};
}

// A file that appears under its name when it is complete, and otherwise not at all.
class new_file {
 public:
  explicit new_file(const std::string& name) : name_{name}, temporary_{name + ".XXXXXX"} {
    if (std::filesystem::is_directory(name)) throw std::runtime_error{name + " is a directory; name the file"};
    if (const int fd = ::mkstemp(temporary_.data()); fd >= 0) out_.reset(::fdopen(fd, "wb"));
    require(out_ != nullptr, "write " + name);
  }
  new_file(const new_file&) = delete;
  new_file& operator=(const new_file&) = delete;
  ~new_file() { ::unlink(temporary_.c_str()); }

  void append(std::span<const std::byte> data) {
    require(std::fwrite(data.data(), 1, data.size(), out_.get()) == data.size(), "write " + name_);
  }

  void flush(mode_t mode) {
    const int fd = ::fileno(out_.get());
    require(std::fflush(out_.get()) == 0 && ::fchmod(fd, mode & 0777) == 0 && ::fsync(fd) == 0, "write " + name_);
  }

  void publish() { require(::rename(temporary_.c_str(), name_.c_str()) == 0, "replace " + name_); }

 private:
  std::string name_, temporary_;
  file out_{nullptr, std::fclose};
};

// On a terminal it redraws itself. In a log it takes a line for each tenth.
class progress_bar {
 public:
  explicit progress_bar(std::uint64_t total) : total_{total} {}

  void show(std::uint64_t done) {
    const std::uint64_t percent = total_ == 0 ? 100 : done * 100 / total_;
    if (!terminal_ && std::exchange(tenths_, percent / 10) == percent / 10) return;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    const double megabytes = static_cast<double>(done) / 1e6;
    std::fprintf(stderr, "[%-40s] %3d%%  %.0f MB  %.0f MB/s%s", std::string(percent * 40 / 100, '#').c_str(),
                 static_cast<int>(percent), megabytes, megabytes / elapsed.count(),
                 terminal_ && done < total_ ? " \r" : "\n");
  }

 private:
  std::uint64_t total_, tenths_ = 0;
  bool terminal_ = ::isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

void copy_to_hosts(rondo::communicator& hosts, const std::string& from, const std::string& to) {
  const bool root = hosts.rank() == 0;
  struct stat source_info{};
  if (root) require(::stat(from.c_str(), &source_info) == 0, "read " + from);
  if (root && !S_ISREG(source_info.st_mode)) throw std::runtime_error{from + " is not a regular file"};
  const file source{root ? std::fopen(from.c_str(), "rb") : nullptr, std::fclose};
  if (root) require(source != nullptr, "read " + from);
  const auto total = hosts.broadcast(static_cast<std::uint64_t>(source_info.st_size), 0);
  const mode_t mode = hosts.broadcast(source_info.st_mode, 0);

  new_file copy{to};
  progress_bar bar{total};
  std::array<std::vector<std::byte>, 2> chunks;
  std::array<rondo::request, 2> in_flight;  // declared after the chunks, so that the calls end before those are freed
  for (std::uint64_t i = 0, sent = 0, written = 0; written < total; ++i) {
    std::vector<std::byte>& chunk = chunks[i % 2];
    in_flight[i % 2].wait();
    copy.append(chunk);
    written += chunk.size();
    if (root && written < total) bar.show(written);

    chunk.resize(std::min(chunk_bytes, total - sent));
    sent += chunk.size();
    if (root && std::fread(chunk.data(), 1, chunk.size(), source.get()) != chunk.size())
      throw std::runtime_error{"cannot read all of " + from};
    if (!chunk.empty()) in_flight[i % 2] = hosts.async().broadcast(chunk, 0);
  }
  copy.flush(mode);
  hosts.barrier();
  copy.publish();
  if (root) bar.show(total);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fputs("usage: [launcher] send-checkpoint SOURCE DESTINATION\n", stderr);
    return 2;
  }
  rondo::communicator world;
  if (rondo::communicator hosts = world.split(world.local_rank() == 0 ? 0 : rondo::no_color)) try {
      copy_to_hosts(hosts, argv[1], argv[2]);
    } catch (const std::runtime_error& error) {
      hosts.abort(error.what());  // every rank's log gets the reason
      world.abort(error.what());
      throw;
    }
  world.within(rondo::forever).barrier();
} catch (const std::exception& error) {
  std::fprintf(stderr, "send-checkpoint: %s\n", error.what());
  return 1;
}
