// A PMIx client that broadcasts one string from rank 0. libpmix is loaded at run time and no header is needed: the
// structs and constants here follow the PMIx standard's ABI.
//
// PMIx_Init is reference counted, so MPI may have called it already. But a server miscounts its clients if one
// disconnects just before the server has processed its PMIx_Finalize, and then completes no more fences. So a process
// connects once, makes one broadcast, and stays connected until it exits. If a rank runs several programs in turn, the
// later ones avoid the fence through PMIx_Publish and PMIx_Lookup, where the server supports them.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <rondo/config/environment.hpp>
#include <rondo/launch/startup_wait.hpp>
#include <rondo/os/procfs.hpp>
#include <rondo/os/shared_library.hpp>
#include <rondo/os/signal_guard.hpp>
#include <string>
#include <string_view>

namespace rondo::detail {

class pmix_client {
 public:
  // Prefers the libpmix that this process has already loaded. Next is the one that an ancestor (the launcher) has
  // mapped, which need not be on the search path, and last the system's.
  static os::library load() {
    constexpr const char* file = "libpmix.so.2";
    if (!os::library::loaded(file))
      for (const std::string& maps : os::read_from_ancestors("maps"))
        for (const std::string_view line : split(maps, '\n'))
          if (line.find(text("/", file)) != std::string_view::npos)
            if (os::library found{std::string{line.substr(line.find('/'))}.c_str()}) return found;
    return os::library{file};
  }

  // Whether something in this process has called PMIx_Init.
  static bool running() { return load().find<int()>("PMIx_Initialized")() != 0; }

  // Connects on the first call. The client is never destroyed, since an exit handler uses it.
  static pmix_client& get() {
    static auto* const self = new pmix_client;
    return *self;
  }

  [[nodiscard]] int rank() const { return static_cast<int>(self_.rank); }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] int local_size() const { return local_size_; }

  // Returns rank 0's `message` on every rank. A process can call it once.
  [[gnu::cold]] std::string broadcast(std::string message, const settings& config) {
    if (std::exchange(used_, true)) fail(errc::bootstrap, "PMIx is unusable, since an earlier start-up failed");
    const int earlier = count_earlier_programs();
    const std::string key = key_of(earlier);
    if (rank() != 0) message = "-";  // every rank puts a value, which is how it counts its earlier programs
    pmix_value bytes{.type = byte_object, .data = message.data(), .size = message.size()};
    check(call("PMIx_Put", global_scope, key.c_str(), &bytes), "PMIx_Put");
    check(call("PMIx_Commit"), "PMIx_Commit");
    if (earlier != 0) {
      const bool delivered = rank() == 0 ? publish(key, message) : lookup_published(key, message, config);
      if (delivered) return message;
    }
    fence(config);
    const owned_value found = get_value(0, key.c_str());
    if (found->type != byte_object) fail(errc::bootstrap, "PMIx_Get returned a value of the wrong type");
    const std::unique_ptr<char, void (*)(void*)> owner{found->data, std::free};
    return {found->data, found->size};
  }

 private:
  struct pmix_proc {
    std::array<char, 256> job{};
    std::uint32_t rank = 0;
  };
  struct pmix_value {
    std::uint16_t type = 0;
    char* data = nullptr;  // a number is stored in this member's low bytes
    std::size_t size = 0, rest_of_the_union = 0;
  };
  struct pmix_info {
    std::array<char, 512> key{};
    std::uint32_t flags = 0;
    pmix_value value{};
  };
  struct pmix_pdata {
    pmix_proc publisher{};
    std::array<char, 512> key{};
    pmix_value found{};
  };
  static_assert(sizeof(pmix_proc) == 260 && sizeof(pmix_value) == 32 && sizeof(pmix_info) == 552 &&
                sizeof(pmix_pdata) == 808);

  using owned_value = std::unique_ptr<pmix_value, void (*)(void*)>;
  static constexpr std::uint32_t rank_wildcard = 0xfffffffe;
  static constexpr std::uint16_t boolean = 1, c_string = 3, byte_object = 27;
  static constexpr std::uint8_t global_scope = 3;
  static constexpr int pending = 1, timed_out = -24, not_found = -46, operation_succeeded = -157;
  static constexpr const pmix_info* no_info = nullptr;
  static constexpr std::size_t no_info_count = 0;

  // Without PMIx_Finalize at exit, mpirun would report that the rank exited improperly.
  pmix_client() {
    check(connect(), "PMIx_Init");
    size_ = get_job_int("pmix.job.size");
    local_size_ = get_job_int("pmix.local.size");
    if (std::atexit([] { get().finalize(); }) != 0) os::fail_to("register an exit handler", ENOMEM);
  }

  // Calls PMIx_Init, asking for the `hash` data store if the server offers it. The `ds21` store admits each rank only
  // once, so a rank's second program would get another store and not see the first one's key. Only PMIX_GDS_MODULE
  // selects the store. setenv is safe here: overwriting a variable that exists moves nothing that other threads may be
  // reading.
  int connect() {
    constexpr const char* stores = "PMIX_GDS_MODULE";
    const std::optional<std::string> offered = read_variable(stores);
    const bool choose = offered && offered->find("hash") != std::string::npos;
    const os::signal_guard signals;
    if (choose) ::setenv(stores, "hash", 1);
    const int status = call("PMIx_Init", &self_, no_info, no_info_count);
    if (choose) ::setenv(stores, offered->c_str(), 1);
    return status;
  }

  void finalize() const {
    if (!fork_guard_.inherited()) std::ignore = call("PMIx_Finalize", no_info, no_info_count);
  }

  // The function's type is deduced from the arguments, so each must have exactly the parameter's type.
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    return file_.find<int(Arguments...)>(name)(arguments...);
  }

  void check(int status, const char* name) const {
    if (status != 0)
      fail(errc::bootstrap, name, " failed: ", file_.find<const char*(int)>("PMIx_Error_string")(status),
           "\nThe launcher's PMIx server must be within reach, and libpmix.so.2 of a version that it can talk to.");
  }

  [[nodiscard]] int get_job_int(const char* key) const {
    int number = 0;
    std::memcpy(&number, static_cast<void*>(&get_value(rank_wildcard, key)->data), sizeof number);
    return number;
  }

  [[nodiscard]] owned_value get_value(std::uint32_t rank, const char* key) const {
    const pmix_proc target{.job = self_.job, .rank = rank};
    pmix_value* found = nullptr;
    check(call("PMIx_Get", &target, key, no_info, no_info_count, &found), "PMIx_Get");
    return {found, std::free};
  }

  static pmix_info boolean_info(std::string_view key) {
    pmix_info info{.value = {.type = boolean}};
    key.copy(info.key.data(), info.key.size() - 1);
    std::memset(static_cast<void*>(&info.value.data), 1, 1);
    return info;
  }

  // Each program that a rank runs uses a new key, since other hosts would go on seeing the old value under the old one.
  static std::string key_of(int program) { return text("rondo.", program); }

  // Counts the keys that this rank has put before. All ranks have run the same programs, so all get the same number.
  [[nodiscard]] int count_earlier_programs() const {
    const pmix_info immediate = boolean_info("pmix.immediate");
    for (int number = 0;; ++number) {
      pmix_value* found = nullptr;
      if (call("PMIx_Get", &self_, key_of(number).c_str(), &immediate, std::size_t{1}, &found) != 0) return number;
      const owned_value owner{found, std::free};
      std::free(found->data);
    }
  }

  // This and `lookup_published` return false if the server has no publish service, as Slurm's has none. Jobs may share
  // one, so the key includes the job's namespace.
  bool publish(const std::string& key, std::string& message) const {
    pmix_info info{.value = {.type = c_string, .data = message.data()}};
    text(key, ".", self_.job.data()).copy(info.key.data(), info.key.size() - 1);
    return call("PMIx_Publish", &info, std::size_t{1}) == 0;
  }

  [[gnu::cold]] bool lookup_published(const std::string& key, std::string& message, const settings& config) const {
    for (startup_wait wait{config};; wait.pause()) {
      pmix_pdata query;
      text(key, ".", self_.job.data()).copy(query.key.data(), query.key.size() - 1);
      const int status = call("PMIx_Lookup", &query, std::size_t{1}, no_info, no_info_count);
      if (status != 0 && status != not_found) return false;
      if (query.found.type == c_string) {
        message = std::unique_ptr<char, void (*)(void*)>{query.found.data, std::free}.get();
        return true;
      }
      if (wait.time_to_warn()) wait.warn("rank 0, through the launcher (PMIx)");
      if (wait.expired()) blame(0, errc::bootstrap, "rank 0 did not join the job within ", to_string(wait.waited()));
    }
  }

  // Uses the non-blocking fence, since the blocking one would honour neither the timeout nor the stop token. If the
  // wait throws, the request is leaked on purpose: libpmix may still complete it.
  [[gnu::cold]] void fence(const settings& config) const {
    struct request {
      pmix_info collect = boolean_info("pmix.collect");
      std::atomic<int> status = pending;
    };
    auto* const query = new request;

    const auto finish = +[](int status, void* which) { static_cast<request*>(which)->status = status; };
    const int status = call("PMIx_Fence_nb", static_cast<const pmix_proc*>(nullptr), no_info_count, &query->collect,
                            std::size_t{1}, finish, static_cast<void*>(query));
    if (status != 0) query->status = status == operation_succeeded ? 0 : status;
    for (startup_wait wait{config}; query->status == pending; wait.pause()) {
      if (wait.time_to_warn()) wait.warn("the launcher (PMIx), which answers once every rank has come");
      if (wait.expired())
        fail(errc::bootstrap, "not every rank joined the job within ", to_string(wait.waited()),
             ", and PMIx does not say which are missing\nCheck that all make a communicator, or raise RONDO_TIMEOUT.");
    }
    const std::unique_ptr<request> finished{query};
    if (finished->status == timed_out)
      fail(errc::bootstrap,
           "the launcher's PMIx server gave up before every rank had joined the job\nIts limit is apart from "
           "RONDO_TIMEOUT. Slurm's is 300 s: raise SLURM_PMIX_TIMEOUT, in seconds, or use srun --mpi=none.");
    check(finished->status, "PMIx_Fence");
  }

  os::library file_ = load();
  pmix_proc self_;
  int size_ = 0, local_size_ = 0;
  bool used_ = false;

  os::fork_guard fork_guard_;
};

}  // namespace rondo::detail
