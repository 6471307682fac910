// Testing, waiting for, cancelling and destroying requests.
#include "requests.hpp"

#include <functional>
#include <optional>
#include <span>
#include <vector>

rondo_status rondo_request_test(rondo_request* request, int* ended) {
  return rondo_c::guarded([&] {
    *rondo_c::required(ended, "the place for the result") = 1;  // as it stays if the call failed
    *ended = rondo_c::required(request, "the request")->pending.test() ? 1 : 0;
  });
}

rondo_status rondo_request_wait(rondo_request* request) {
  return rondo_c::guarded([&] { rondo_c::required(request, "the request")->pending.wait(); });
}

rondo_status rondo_request_wait_any(rondo_request* const* requests, int count, int* index) {
  return rondo_c::guarded([&] {
    *rondo_c::required(index, "the place for the result") = -1;
    if (count < 0) rondo_c::refuse("the number of requests is negative");
    if (count == 0) return;
    rondo::request none;
    std::vector<std::reference_wrapper<rondo::request>> all;
    for (rondo_request* const each :
         std::span{rondo_c::required(requests, "the list of requests"), static_cast<std::size_t>(count)})
      all.emplace_back(each != nullptr ? each->pending : none);
    if (const std::optional<std::size_t> found = rondo::wait_any(all)) *index = static_cast<int>(*found);
  });
}

rondo_status rondo_request_cancel(rondo_request* request, int* cancelled) {
  return rondo_c::guarded([&] {
    *rondo_c::required(cancelled, "the place for the result") = 0;
    *cancelled = rondo_c::required(request, "the request")->pending.cancel() ? 1 : 0;
  });
}

int rondo_request_ended(const rondo_request* request) { return request == nullptr || request->pending.ended() ? 1 : 0; }

void rondo_request_destroy(rondo_request* request) { delete request; }
