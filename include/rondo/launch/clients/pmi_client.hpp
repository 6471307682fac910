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
    if (struct stat info{}; !socket_ && ::fstat(fd, &info) == 0 && S_ISSOCK(info.st_mode))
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

  [[gnu::cold]] std::string broadcast(int rank, std::string_view message, const settings& config) {
    constexpr std::size_t chunk_size = 512;  // the limits that servers state are too high
    if (fork_guard_.inherited()) fail(errc::bootstrap, "a forked child cannot use its parent's PMI_FD");
    const std::scoped_lock guard{lock_};
    if (interrupted_.exchange(true)) fail(errc::bootstrap, "PMI_FD is unusable, since an earlier start-up failed");
    blocking_client client{socket_, "the launcher (PMI_FD), which answers once every rank has come", config};
    if (kvs_name_.empty()) initialize(client);
    const std::string key = text(" kvsname=", kvs_name_, " key=rondo-", ++joins_, "-");
    const std::string terminated = text(message, ".");
    for (std::size_t at = 0; rank == 0 && at < terminated.size(); at += chunk_size)
      request(client, text("put", key, at, " value=", terminated.substr(at, chunk_size)), "put_result");
    request(client, "barrier_in", "barrier_out");
    std::string received;
    while (!received.ends_with('.')) {
      const std::string reply = request(client, text("get", key, received.size()), "get_result");
      if (field(reply, "value").empty()) client.throw_protocol_error(reply);
      received += field(reply, "value");
    }
    interrupted_ = false;
    received.pop_back();
    return received;
  }

 private:
  // Servers differ in the order of the fields, and in which they send.
  [[gnu::cold]] static std::string_view field(std::string_view reply, std::string_view name) {
    for (const std::string_view word : split(reply, ' '))
      if (word.starts_with(text(name, "="))) return word.substr(name.size() + 1);
    return "";
  }

  [[gnu::cold]] static std::string request(blocking_client& client, std::string_view command,
                                           std::string_view expected_reply) {
    client.send(text("cmd=", command, "\n"));
    std::string reply = client.receive_line();
    if (field(reply, "cmd") == "response_to_init") reply = client.receive_line();
    const std::string_view status = field(reply, "rc");
    if (field(reply, "cmd") != expected_reply || (!status.empty() && status != "0")) client.throw_protocol_error(reply);
    return reply;
  }

  // Slurm answers only a socket's first `init`, and another library may have sent that.
  [[gnu::cold]] void initialize(blocking_client& client) {
    client.send("cmd=init pmi_version=1 pmi_subversion=1\n");
    if (std::atexit([] { get().finalize(); }) != 0) os::fail_to("register an exit handler", ENOMEM);
    for (const instant limit = clock::now() + 5s; clock::now() < limit;)
      if (pollfd reply{.fd = socket_.get(), .events = POLLIN, .revents = 0}; ::poll(&reply, 1, 100) > 0) break;
    kvs_name_ = field(request(client, "get_my_kvsname", "my_kvsname"), "kvsname");
  }

  // Once MPI has started it is for MPI_Finalize to say, which a later exit handler may still call. After a failure,
  // saying nothing lets the launcher end the ranks that wait.
  [[gnu::cold]] void finalize() const {
    int mpi_started = 0;
    if (void* const query = mpi_function("MPI_Initialized")) reinterpret_cast<int (*)(int*)>(query)(&mpi_started);
    if (fork_guard_.inherited() || interrupted_ || mpi_started != 0) return;
    constexpr std::string_view command = "cmd=finalize\n";
    pollfd reply{.fd = socket_.get(), .events = POLLIN, .revents = 0};
    std::array<char, 64> ignored{};
    if (os::send_some(socket_, command.data(), command.size()) && ::poll(&reply, 1, 5000) > 0)
      os::receive_some(socket_, ignored.data(), ignored.size());

    // Slurm hangs up a moment later. Every task's next program must find that it has, to take the same way.
    reply.events = POLLRDHUP;
    if (read_variable("PMI_JOBID")) std::ignore = ::poll(&reply, 1, 5000);
  }

  std::mutex lock_;
  os::descriptor socket_;
  os::fork_guard fork_guard_;
  std::string kvs_name_;
  int joins_ = 0;
  std::atomic<bool> interrupted_ = false;  // a question may be unanswered
};

}  // namespace rondo::detail
