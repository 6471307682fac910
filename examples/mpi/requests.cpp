#include "requests.hpp"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <span>
#include <thread>
#include <unordered_map>

namespace rondo_mpi {
namespace {

struct request_table {
  std::atomic<std::size_t> size = 0;  // lets a program that has no such request skip the lock
  std::mutex lock;
  std::unordered_map<MPI_Request, std::unique_ptr<nonblocking_call>> calls;
};

request_table& table = *new request_table;  // never destroyed, like the session

int describe_status(void* /*state*/, MPI_Status* status) {
  status->MPI_SOURCE = MPI_ANY_SOURCE;
  status->MPI_TAG = MPI_ANY_TAG;
  PMPI_Status_set_cancelled(status, 0);
  return PMPI_Status_set_elements(status, MPI_BYTE, 0);
}

struct outcome {
  bool some_ended = false, some_go_on = false;
  int code = MPI_SUCCESS;  // of the first that has failed

  [[nodiscard]] int or_else(int of_mpi) const { return code != MPI_SUCCESS ? code : of_mpi; }
};

// Completes those of the requests whose calls on rondo have ended, or with `waits` all that are rondo's.
[[gnu::noinline]] outcome complete(std::span<const MPI_Request> requests, bool waits) {
  outcome result;
  for (const MPI_Request& request : requests) {
    std::unique_lock guard{table.lock};
    const auto found = table.calls.find(request);
    if (found == table.calls.end()) continue;
    if (!waits && !found->second->pending.ended()) {
      result.some_go_on = true;
      continue;
    }
    const std::unique_ptr<nonblocking_call> ending = std::move(table.calls.extract(found).mapped());
    --table.size;
    guard.unlock();
    try {
      ending->pending.wait();
      ending->out.store();
    } catch (...) {
      const bool is_freed = ending->side.use_count() == 1;
      result.code = result.or_else(
          raise_current_exception(is_freed ? MPI_COMM_WORLD : ending->mpi_comm, ending->side->ranks.get()));
    }
    PMPI_Grequest_complete(request);
    result.some_ended = true;
  }
  return result;
}

outcome complete(const MPI_Request* requests, int count, bool waits) {
  if (table.size.load(std::memory_order_relaxed) == 0 || requests == nullptr || count <= 0) return {};
  const outcome result = complete({requests, static_cast<std::size_t>(count)}, waits);
  if (result.some_go_on) std::this_thread::yield();  // rondo's thread may be bound to this core too
  return result;
}

// MPI must not block while one of rondo's calls could be the first to end, so until then `test` is polled.
int wait_for_some(const MPI_Request* requests, int count, auto test, auto wait) {
  for (;;) {
    const outcome ours = complete(requests, count, false);
    if (ours.some_ended || !ours.some_go_on) return ours.or_else(wait());
    bool ended = false;
    if (const int code = test(ended); code != MPI_SUCCESS || ended) return code;
  }
}

}  // namespace

MPI_Request start_request(std::unique_ptr<nonblocking_call> started) {
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(PMPI_Grequest_start(
      describe_status, [](void* /*state*/) { return MPI_SUCCESS; },
      [](void* /*state*/, int /*complete*/) { return MPI_SUCCESS; }, nullptr, &request));
  const std::scoped_lock guard{table.lock};
  table.calls[request] = std::move(started);
  ++table.size;
  return request;
}

void take_over_completion(mpi_functions& taken) {
  taken.Wait = [](MPI_Request* request, MPI_Status* status) {
    return complete(request, 1, true).or_else(mpi.Wait(request, status));
  };
  taken.Waitall = [](int count, MPI_Request* requests, MPI_Status* statuses) {
    return complete(requests, count, true).or_else(mpi.Waitall(count, requests, statuses));
  };
  taken.Test = [](MPI_Request* request, int* ended, MPI_Status* status) {
    return complete(request, 1, false).or_else(mpi.Test(request, ended, status));
  };
  taken.Request_get_status = [](MPI_Request request, int* ended, MPI_Status* status) {
    return complete(&request, 1, false).or_else(mpi.Request_get_status(request, ended, status));
  };
  taken.Testall = [](int count, MPI_Request* requests, int* ended, MPI_Status* statuses) {
    return complete(requests, count, false).or_else(mpi.Testall(count, requests, ended, statuses));
  };
  taken.Testany = [](int count, MPI_Request* requests, int* index, int* ended, MPI_Status* status) {
    return complete(requests, count, false).or_else(mpi.Testany(count, requests, index, ended, status));
  };
  taken.Testsome = [](int count, MPI_Request* requests, int* ended, int* indices, MPI_Status* statuses) {
    return complete(requests, count, false).or_else(mpi.Testsome(count, requests, ended, indices, statuses));
  };
#if MPI_VERSION * 100 + MPI_SUBVERSION >= 401
  taken.Request_get_status_all = [](int count, auto* requests, int* ended, MPI_Status* statuses) {
    return complete(requests, count, false).or_else(mpi.Request_get_status_all(count, requests, ended, statuses));
  };
  taken.Request_get_status_any = [](int count, auto* requests, int* index, int* ended, MPI_Status* status) {
    return complete(requests, count, false).or_else(mpi.Request_get_status_any(count, requests, index, ended, status));
  };
  taken.Request_get_status_some = [](int count, auto* requests, int* ended, int* indices, MPI_Status* statuses) {
    return complete(requests, count, false)
        .or_else(mpi.Request_get_status_some(count, requests, ended, indices, statuses));
  };
#endif
  taken.Waitany = [](int count, MPI_Request* requests, int* index, MPI_Status* status) {
    const auto test = [&](bool& ended) {
      int flag = 0;
      const int code = mpi.Testany(count, requests, index, &flag, status);
      ended = flag != 0;
      return code;
    };
    return wait_for_some(requests, count, test, [&] { return mpi.Waitany(count, requests, index, status); });
  };
  taken.Waitsome = [](int count, MPI_Request* requests, int* ended_count, int* indices, MPI_Status* statuses) {
    const auto test = [&](bool& ended) {
      const int code = mpi.Testsome(count, requests, ended_count, indices, statuses);
      ended = *ended_count != 0;
      return code;
    };
    return wait_for_some(requests, count, test,
                         [&] { return mpi.Waitsome(count, requests, ended_count, indices, statuses); });
  };
}

}  // namespace rondo_mpi
