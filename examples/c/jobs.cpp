// The ways to find a job, or to start one.
#include <rondo/job.hpp>

#include "boundary.hpp"

struct rondo_reply {
  std::vector<std::string> texts;
};

namespace {

using rondo_c::create;
using rondo_c::required;

void check_callback(int result, const std::string& name) {
  if (result != 0)
    throw rondo::error{rondo::errc::bootstrap, "the " + name + " function returned " + std::to_string(result)};
}

auto as_body(int (*body)(void*, const rondo_job*), void* context) {
  return [body = required(body, "the function"), context](const rondo::job& impl) {
    const rondo_job job{impl};
    return body(context, &job);
  };
}

}  // namespace

rondo_status rondo_job_detect(rondo_job** job) {
  return create(job, [] { return new rondo_job{rondo::job::detect()}; });
}

rondo_status rondo_job_at(const char* address, int rank, int size, rondo_job** job) {
  return create(job, [&] { return new rondo_job{rondo::job::at(required(address, "the address"), rank, size)}; });
}

rondo_status rondo_job_make_id(const rondo_options* options, char** id) {
  return create(id, [&] { return rondo_c::copy_of(rondo::job::make_id(rondo_c::or_defaults(options))); });
}

rondo_status rondo_job_from_id(const char* id, int rank, int size, rondo_job** job) {
  return create(job, [&] { return new rondo_job{rondo::job::from_id(required(id, "the id"), rank, size)}; });
}

rondo_status rondo_job_from_allgather(int rank, int size, int (*allgather)(void*, const char*, rondo_reply*),
                                      void* context, rondo_job** job) {
  return create(job, [&] {
    required(allgather, "the allgather function");
    return new rondo_job{rondo::job::from_allgather(rank, size, [=](std::string_view mine) {
      rondo_reply all;
      check_callback(allgather(context, std::string{mine}.c_str(), &all), "allgather");
      return all.texts;
    })};
  });
}

rondo_status rondo_job_from_store(int rank, int size, int (*set)(void*, const char*, const char*),
                                  int (*get)(void*, const char*, rondo_reply*), void* context, rondo_job** job) {
  return create(job, [&] {
    required(set, "the set function");
    required(get, "the get function");
    const auto write = [=](const std::string& key, const std::string& value) {
      check_callback(set(context, key.c_str(), value.c_str()), "set");
    };
    const auto read = [=](const std::string& key) {
      rondo_reply value;
      check_callback(get(context, key.c_str(), &value), "get");
      return value.texts.empty() ? std::nullopt : std::optional{value.texts.back()};
    };
    return new rondo_job{rondo::job::from_store(rank, size, write, read)};
  });
}

rondo_status rondo_reply_add(rondo_reply* reply, const char* text) {
  return rondo_c::guarded([&] { required(reply, "the reply")->texts.emplace_back(required(text, "the text")); });
}

int rondo_job_rank(const rondo_job* job) { return job != nullptr ? job->impl.rank() : -1; }
int rondo_job_size(const rondo_job* job) { return job != nullptr ? job->impl.size() : -1; }
void rondo_job_destroy(rondo_job* job) { delete job; }

rondo_status rondo_spawn(int size, int (*body)(void*, const rondo_job*), void* context, int* result) {
  return rondo_c::guarded([&] {
    required(result, "the place for the result");
    *result = rondo::spawn(size, as_body(body, context));
  });
}

rondo_status rondo_spawn_threads(int size, int (*body)(void*, const rondo_job*), void* context, int* result) {
  return rondo_c::guarded([&] {
    required(result, "the place for the result");
    *result = rondo::spawn_threads(size, as_body(body, context));
  });
}
