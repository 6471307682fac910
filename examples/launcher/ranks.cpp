#include "ranks.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

namespace launcher {
namespace {

void set_variable(const char* name, const std::string& value) {
  check(::setenv(name, value.c_str(), 1), "set a variable");
}

struct pipe_ends {
  descriptor read, write;
};

pipe_ends make_pipe() {
  std::array<int, 2> ends{};
  check(::pipe2(ends.data(), O_CLOEXEC), "make a pipe (each rank takes two descriptors; see ulimit -n)");
  return {descriptor{ends[0]}, descriptor{ends[1]}};
}

// The second name of each pair is torchrun's, which PyTorch scripts read. A newcomer's place is not yet known.
void describe_rank(const launch_options& options, int rank, const std::string& ticket) {
  const auto set = [](const char* own_name, const char* torch_name, int value) {
    set_variable(own_name, std::to_string(value));
    set_variable(torch_name, std::to_string(value));
  };
  set("RONDO_LOCAL_RANK", "LOCAL_RANK", rank - options.assignment.first_rank);
  set("RONDO_LOCAL_SIZE", "LOCAL_WORLD_SIZE", options.ranks);
  if (!options.ticket_file.empty()) set_variable("RONDO_TICKET_FILE", options.ticket_file);
  if (!options.restart_file.empty()) set_variable("RONDO_RESTART_FILE", options.restart_file);
  if (ticket.empty()) {
    set("RONDO_RANK", "RANK", rank);
    set("RONDO_SIZE", "WORLD_SIZE", options.assignment.job_size);
    return;
  }
  set_variable("RONDO_JOIN", ticket);
  for (const char* const name : {"RONDO_RANK", "RANK", "RONDO_SIZE", "WORLD_SIZE", "RONDO_RENDEZVOUS"})
    check(::unsetenv(name), "unset a variable");
}

// Returns only if the program cannot be run.
void exec_rank(const launch_options& options, int rank, const processors& cores, const std::string& ticket,
               pid_t supervisor, int out, int err) {
  check(::setpgid(0, 0), "make a process group");
  check(::prctl(PR_SET_PDEATHSIG, SIGKILL), "tie a rank to the launcher");
  if (::getppid() != supervisor) ::_exit(1);
  if (!cores.empty()) bind_to(cores);
  describe_rank(options, rank, ticket);
  if (rank != 0 || !ticket.empty())
    check(::dup2(check(::open("/dev/null", O_RDONLY | O_CLOEXEC), "open /dev/null"), STDIN_FILENO), "redirect input");
  check(::dup2(out, STDOUT_FILENO), "redirect output");
  check(::dup2(err, STDERR_FILENO), "redirect output");
  check(::sigprocmask(SIG_SETMASK, &options.signal_mask, nullptr), "restore the signal mask");
  check(::setrlimit(RLIMIT_NOFILE, &options.descriptor_limit), "restore the limit on descriptors");
  ::execvp(options.command[0], options.command);
}

struct process_state {
  pid_t pid = 0, parent = 0;
  unsigned flags = 0;
};

// "pid (name) state parent group session terminal foreground flags ...", where the name may hold anything.
process_state read_state(const std::filesystem::path& directory) {
  std::string line;
  std::getline(std::ifstream{directory / "stat"}, line, '\0');
  const std::size_t name_end = line.rfind(')');
  process_state found;
  if (name_end == std::string::npos) return found;
  std::string skipped;
  std::istringstream{line} >> found.pid;
  std::istringstream{line.substr(name_end + 1)} >> skipped >> found.parent >> skipped >> skipped >> skipped >>
      skipped >> found.flags;
  return found;
}

std::vector<pid_t> children() {
  std::vector<pid_t> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc", ignored})
    if (const process_state state = read_state(entry.path()); state.parent == ::getpid()) found.push_back(state.pid);
  return found;
}

}  // namespace

job_environment::job_environment(const node_assignment& assignment) {
  check(::unsetenv("RONDO_LAUNCHER"), "unset a variable");  // it was meant for rondo-run
  set_variable("RONDO_RENDEZVOUS", assignment.id);
  if (!assignment.id.empty()) return;

  // A bound socket that does not listen leaves rank 0 free to listen on its port.
  reserved_port_ = descriptor{check(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "open a socket")};
  const int yes = 1;
  sockaddr_in address{.sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
  socklen_t length = sizeof address;
  auto* const raw = reinterpret_cast<sockaddr*>(&address);
  check(::setsockopt(reserved_port_.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes), "set a socket option");
  check(::bind(reserved_port_.get(), raw, length), "reserve a port on 127.0.0.1 (is the loopback interface up?)");
  check(::getsockname(reserved_port_.get(), raw, &length), "read the reserved port");

  set_variable("RONDO_RENDEZVOUS", "127.0.0.1:" + std::to_string(ntohs(address.sin_port)));
  std::random_device entropy{"/dev/urandom"};
  std::string secret;
  for (int i = 0; i < 8; ++i) secret += std::to_string(entropy()) + "-";
  set_variable("RONDO_SECRET", secret);
}

started_rank start_rank(const launch_options& options, int rank, const processors& cores, const std::string& ticket,
                        stream_files files) {
  pipe_ends out = files.out < 0 ? make_pipe() : pipe_ends{};
  pipe_ends err = files.err < 0 ? make_pipe() : pipe_ends{};
  pipe_ends report = make_pipe();  // closes unwritten when exec succeeds
  const pid_t supervisor = ::getpid();
  const pid_t pid = check(::fork(), "start rank " + std::to_string(rank));
  if (pid == 0) {
    try {
      exec_rank(options, rank, cores, ticket, supervisor, out.write ? out.write.get() : files.out,
                err.write ? err.write.get() : files.err);
      const int error_number = errno;
      check(::write(report.write.get(), &error_number, sizeof error_number), "report a failure");
    } catch (const std::exception& error) {
      std::fprintf(stderr, "rondo-run: %s\n", error.what());
    }
    ::_exit(1);
  }
  report.write = {};
  if (int error_number = 0; ::read(report.read.get(), &error_number, sizeof error_number) > 0)
    throw exec_failure{error_number, std::generic_category(), std::string{"cannot run "} + options.command[0]};
  for (const pipe_ends* ends : {&out, &err})
    if (ends->read) check(::fcntl(ends->read.get(), F_SETFL, O_NONBLOCK), "configure a pipe");
  return {.pid = pid, .out = std::move(out.read), .err = std::move(err.read)};
}

bool is_exiting(pid_t child) {
  constexpr unsigned pf_exiting = 4;
  return (read_state("/proc/" + std::to_string(child)).flags & pf_exiting) != 0;
}

bool has_children() {
  siginfo_t ignored{};
  return ::waitid(P_ALL, 0, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
}

// Each generation's orphans become this process's children in turn. A child's pid cannot be reused until it is reaped.
void end_descendants() {
  for (bool any = true; any;) {
    any = false;
    for (const pid_t child : children()) any |= ::kill(child, SIGKILL) == 0 && ::waitpid(child, nullptr, 0) == child;
  }
}

}  // namespace launcher
