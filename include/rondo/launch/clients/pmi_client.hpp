// A client of PMI-1: lines of key=value words, one answer to each, on a socket that the launcher handed down.
//
// An MPI library in this process talks on the same socket, but only inside MPI_Init, MPI_Finalize and the like. The
// launcher closes the socket when either says `finalize`, and Hydra kills the job if neither does. So rondo says it
// as late as it can, at exit.
#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <rondo/launch/clients/blocking_client.hpp>
#include <string>
#include <string_view>

namespace rondo::detail {

class pmi_client {
 public:
  [[gnu::cold]] static pmi_client& get() {
    static auto* const self = new pmi_client;
    return *self;
  }

  // Whether the launcher is at the other end of `fd`. The first answer's socket is kept, as the number may be reused.
  [[gnu::cold]] bool adopt(int fd) {
    const std::scoped_lock guard{lock_};
    if (fork_guard_.inherited()) return false;
    if (struct stat facts{}; !socket_ && ::fstat(fd, &facts) == 0 && S_ISSOCK(facts.st_mode))
      socket_ = os::descriptor::checked("keep PMI_FD", [&] { return ::fcntl(fd, F_DUPFD_CLOEXEC, 3); });
    pollfd end{.fd = socket_.get(), .events = POLLRDHUP, .revents = 0};
    return socket_ && ::poll(&end, 1, 0) == 0;
  }

  // A function of an MPI library that speaks PMI-1, if one is loaded. Python loads them out of the global scope.
  [[gnu::cold]] static void* mpi_function(const char* name) {
    for (const char* const file : {"libmpi.so.12", "libmpich.so.12"})
      if (void* const library = ::dlopen(file, RTLD_LAZY | RTLD_NOLOAD)) return ::dlsym(library, name);
    return ::dlsym(RTLD_DEFAULT, name);
  }

  [[gnu::cold]] std::string broadcast(int rank, std::string_view words, const settings& config) {
    constexpr std::size_t piece = 512;  // the limits that servers state are too high
    if (fork_guard_.inherited()) fail(errc::bootstrap, "a forked child cannot use its parent's PMI_FD");
    const std::scoped_lock guard{lock_};
    if (out_of_step_.exchange(true)) fail(errc::bootstrap, "PMI_FD is unusable, since an earlier start-up failed");
    blocking_client line{socket_, "the launcher (PMI_FD), which answers once every rank has come", config};
    if (store_.empty()) greet(line);
    const std::string key = text(" kvsname=", store_, " key=rondo-", ++joins_, "-");
    const std::string whole = text(words, ".");
    for (std::size_t at = 0; rank == 0 && at < whole.size(); at += piece)
      ask(line, text("put", key, at, " value=", whole.substr(at, piece)), "put_result");
    ask(line, "barrier_in", "barrier_out");
    std::string heard;
    while (!heard.ends_with('.')) {
      const std::string answer = ask(line, text("get", key, heard.size()), "get_result");
      if (field(answer, "value").empty()) line.nonsense(answer);
      heard += field(answer, "value");
    }
    out_of_step_ = false;
    heard.pop_back();
    return heard;
  }

 private:
  // Servers differ in the order of the fields, and in which they send.
  [[gnu::cold]] static std::string_view field(std::string_view answer, std::string_view name) {
    for (const std::string_view word : split(answer, ' '))
      if (word.starts_with(text(name, "="))) return word.substr(name.size() + 1);
    return "";
  }

  [[gnu::cold]] static std::string ask(blocking_client& line, std::string_view command, std::string_view reply) {
    line.say(text("cmd=", command, "\n"));
    std::string answer = line.hear_line();
    if (field(answer, "cmd") == "response_to_init") answer = line.hear_line();
    const std::string_view status = field(answer, "rc");
    if (field(answer, "cmd") != reply || (!status.empty() && status != "0")) line.nonsense(answer);
    return answer;
  }

  // Slurm answers only a socket's first `init`, and another library may have sent that.
  [[gnu::cold]] void greet(blocking_client& line) {
    line.say("cmd=init pmi_version=1 pmi_subversion=1\n");
    if (std::atexit([] { get().take_leave(); }) != 0) os::fail_to("register an exit handler", ENOMEM);
    for (const instant limit = clock::now() + 5s; clock::now() < limit;)
      if (pollfd answer{.fd = socket_.get(), .events = POLLIN, .revents = 0}; ::poll(&answer, 1, 100) > 0) break;
    store_ = field(ask(line, "get_my_kvsname", "my_kvsname"), "kvsname");
  }

  // Once MPI has started it is for MPI_Finalize to say, which a later exit handler may still call. After a failure,
  // saying nothing lets the launcher end the ranks that wait.
  [[gnu::cold]] void take_leave() const {
    int mpi_started = 0;
    if (void* const query = mpi_function("MPI_Initialized")) reinterpret_cast<int (*)(int*)>(query)(&mpi_started);
    if (fork_guard_.inherited() || out_of_step_ || mpi_started != 0) return;
    constexpr std::string_view farewell = "cmd=finalize\n";
    pollfd answer{.fd = socket_.get(), .events = POLLIN, .revents = 0};
    std::array<char, 64> ignored{};
    if (os::send_some(socket_, farewell.data(), farewell.size()) && ::poll(&answer, 1, 5000) > 0)
      os::receive_some(socket_, ignored.data(), ignored.size());

    // Slurm hangs up a moment later. Every task's next program must find that it has, to take the same way.
    answer.events = POLLRDHUP;
    if (read_variable("PMI_JOBID")) std::ignore = ::poll(&answer, 1, 5000);
  }

  std::mutex lock_;
  os::descriptor socket_;
  os::fork_guard fork_guard_;
  std::string store_;
  int joins_ = 0;
  std::atomic<bool> out_of_step_ = false;  // a question may be unanswered
};

}  // namespace rondo::detail
