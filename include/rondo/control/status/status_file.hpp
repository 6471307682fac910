// The file through which rondo-status talks to a rank. It is an anonymous memfd, which the tool opens as
// /proc/PID/fd/N. So the kernel keeps other users out, there is no name or port that they could take or flood, and
// nothing is left behind. The rank holds no state for a client, and the file can be read while the rank is stopped.
//
//   offset 0    8 bytes   `magic`
//          8    4 bytes   `version`
//         12    1 byte    the tool sets it to ask, and the rank clears it
//         16    8 bytes   the number of the query whose reports follow; zero before the first
//         24              records, each with a four-byte length: the `job_roster`, and then the reports as they arrive
#pragma once

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdint>
#include <cstring>
#include <rondo/control/status/job_roster.hpp>
#include <rondo/os/descriptor.hpp>
#include <rondo/wire/stream/message_socket.hpp>
#include <string>
#include <string_view>

namespace rondo::detail {

// The rank's end. No failure here may harm the job, so none throws: the tool then asks another rank.
class status_file {
 public:
  static constexpr std::string_view name_prefix = "rondo-status-";  // the job's id, "-" and the rank follow
  static constexpr std::string_view magic = "rondo-st";
  static constexpr std::uint32_t version = 1;
  static constexpr off_t version_at = 8, request_at = 12, query_at = 16, records_at = 24;

  status_file() = default;

  [[gnu::cold]] status_file(std::string_view job_id, int rank, const job_roster& roster) {
    const std::string name = text(name_prefix, job_id, "-", rank);
    file_ = os::descriptor::from([&] { return ::memfd_create(name.c_str(), MFD_CLOEXEC); });
    std::string content{magic};
    content.resize(records_at);
    std::memcpy(&content[version_at], &version, sizeof version);
    content += wire::framed(roster.pack());
    reports_at_ = std::ssize(content);
    if (os::is_among_last(file_) || ::fchmod(file_.get(), S_IRUSR | S_IWUSR) != 0) file_ = {};
    write(content.data(), content.size(), 0);
  }

  // Whether the tool has asked since the last call.
  bool take_request() {
    char asked = 0;
    if (!file_ || ::pread(file_.get(), &asked, 1, request_at) != 1 || asked == 0) return false;
    asked = 0;
    write(&asked, 1, request_at);
    return true;
  }

  // The old reports go before the number changes, so a reader that sees the new number sees none of them.
  void start_query(std::uint64_t number) {
    if (file_ && ::ftruncate(file_.get(), reports_at_) != 0) file_ = {};
    write(&number, sizeof number, query_at);
    end_ = reports_at_;
  }

  void append(int rank, std::string_view report) {
    const std::string record = wire::framed(wire::pack(rank, report));
    write(record.data(), record.size(), end_);
    end_ += std::ssize(record);
  }

 private:
  void write(const void* data, std::size_t bytes, off_t at) {
    if (file_ && ::pwrite(file_.get(), data, bytes, at) != static_cast<ssize_t>(bytes)) file_ = {};
  }

  os::descriptor file_;
  off_t reports_at_ = 0, end_ = 0;
};

}  // namespace rondo::detail
