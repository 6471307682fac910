// A client of the PMI-1 wire protocol on PMI_FD, the socket that the launcher passes down. Each request and each reply
// is one line of key=value fields.
//
// An MPI library in this process uses the same socket, but only inside MPI_Init, MPI_Finalize and the like. The
// launcher closes the socket when either sends `finalize`, and Hydra kills the job if neither does. So rondo sends it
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
  // One for the process. It is never destroyed, since an exit handler uses it.
  static pmi_client& get() {
    static auto* const self = new pmi_client;
    return *self;
  }

  // Returns whether `fd` is a socket whose other end is still open. The first such socket is duplicated and used from
  // then on, since the program may close `fd` and reuse its number.
  bool adopt(int fd) {
    const std::scoped_lock guard{lock_};
    if (fork_guard_.inherited()) return false;
    if (struct stat info{}; !socket_ && ::fstat(fd, &info) == 0 && S_ISSOCK(info.st_mode))
      socket_ = os::descriptor::checked("keep PMI_FD", [&] { return ::fcntl(fd, F_DUPFD_CLOEXEC, 3); });
    pollfd end{.fd = socket_.get(), .events = POLLRDHUP, .revents = 0};
    return socket_ && ::poll(&end, 1, 0) == 0;
  }

  // Finds a function in an MPI library of the MPICH family, which also speaks PMI-1, or returns null if none is loaded.
  // Python loads libraries with RTLD_LOCAL, so the global scope alone would miss them.
  static void* mpi_function(const char* name) {
    for (const char* const file : {"libmpi.so.12", "libmpich.so.12"})
      if (void* const library = ::dlopen(file, RTLD_LAZY | RTLD_NOLOAD)) return ::dlsym(library, name);
    return ::dlsym(RTLD_DEFAULT, name);
  }

  // Returns rank 0's `message` on every rank, by put, barrier and get. It goes in chunks, each under a key that ends in
  // its offset, and a '.' marks the end. So it must contain no '.' and no space.
  [[gnu::cold]] std::string broadcast(int rank, std::string_view message, const settings& config) {
    constexpr std::size_t chunk_size = 512;  // servers accept less than the maximum that they report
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
  // The value of a field in a reply, or "". Servers differ in which fields they send, and in their order.
  static std::string_view field(std::string_view reply, std::string_view name) {
    for (const std::string_view word : split(reply, ' '))
      if (word.starts_with(text(name, "="))) return word.substr(name.size() + 1);
    return "";
  }

  static std::string request(blocking_client& client, std::string_view command, std::string_view expected_reply) {
    client.send(text("cmd=", command, "\n"));
    std::string reply = client.receive_line();
    // `initialize` leaves its reply unread, since there may be none.
    if (field(reply, "cmd") == "response_to_init") reply = client.receive_line();
    const std::string_view status = field(reply, "rc");
    if (field(reply, "cmd") != expected_reply || (!status.empty() && status != "0")) client.throw_protocol_error(reply);
    return reply;
  }

  // Slurm replies only to the first `init` on a socket, and another library may have sent that. So this waits up to 5 s
  // for a reply, and goes on without one. The time counts from when Slurm has read `init`, since it would discard a
  // command that it read along with that.
  void initialize(blocking_client& client) {
    client.send("cmd=init pmi_version=1 pmi_subversion=1\n");
    if (std::atexit([] { get().finalize(); }) != 0) os::fail_to("register an exit handler", ENOMEM);
    client.await_reading();
    for (const instant limit = clock::now() + 5s; clock::now() < limit;)
      if (pollfd reply{.fd = socket_.get(), .events = POLLIN, .revents = 0}; ::poll(&reply, 1, 100) > 0) break;
    kvs_name_ = field(request(client, "get_my_kvsname", "my_kvsname"), "kvsname");
  }

  // The exit handler. It sends nothing if MPI was initialised, since MPI_Finalize will, perhaps from a later exit
  // handler. It also sends nothing after a failed start-up, so that the launcher ends the ranks that are still waiting.
  [[gnu::cold]] void finalize() const {
    int mpi_started = 0;
    if (void* const query = mpi_function("MPI_Initialized")) reinterpret_cast<int (*)(int*)>(query)(&mpi_started);
    if (fork_guard_.inherited() || interrupted_ || mpi_started != 0) return;
    constexpr std::string_view command = "cmd=finalize\n";
    pollfd reply{.fd = socket_.get(), .events = POLLIN, .revents = 0};
    std::array<char, 64> ignored{};
    if (os::send_some(socket_, command.data(), command.size()) && ::poll(&reply, 1, 5000) > 0)
      os::receive_some(socket_, ignored.data(), ignored.size());

    // Slurm closes the socket a moment later. Wait for that, so that if the tasks run another program, all of them find
    // the socket closed and choose the same fallback.
    reply.events = POLLRDHUP;
    if (read_variable("PMI_JOBID")) std::ignore = ::poll(&reply, 1, 5000);
  }

  std::mutex lock_;
  os::descriptor socket_;
  os::fork_guard fork_guard_;
  std::string kvs_name_;
  int joins_ = 0;
  std::atomic<bool> interrupted_ = false;  // a broadcast began and did not finish, so a reply may be outstanding
};

}  // namespace rondo::detail
