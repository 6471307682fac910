// All that comes before a communicator: the options, and the ways to find a job or to start one.
#include <initializer_list>
#include <string_view>
#include <utility>

#include "boundary.hpp"

struct rondo_reply {
  std::vector<std::string> texts;
};

namespace {

using rondo::options;
using rondo_c::create;
using rondo_c::guarded;
using rondo_c::required;

template <class Field>
Field& field_named(rondo_options* all, const char* name,
                   std::initializer_list<std::pair<std::string_view, Field options::*>> fields,
                   std::string_view also = {}) {
  std::string known;
  for (const auto& [field_name, field] : fields) {
    if (field_name == required(name, "the name")) return required(all, "options")->impl.*field;
    known.append(known.empty() ? "" : ", ").append(field_name);
  }
  rondo_c::refuse("the option \"" + std::string{name} + "\" is not one of " + known.append(also));
}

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

rondo_status rondo_options_create(rondo_options** options) {
  return create(options, [] { return new rondo_options; });
}

void rondo_options_destroy(rondo_options* options) { delete options; }

rondo_status rondo_options_set_text(rondo_options* options, const char* name, const char* value) {
  return guarded([&] {
    if (std::string_view{required(name, "the name")} == "gpu") {
      required(options, "options")->gpu = rondo_c::parse_gpu(required(value, "the value"));
      return;
    }
    field_named<std::optional<std::string>>(options, name,
                                            {{"transport", &options::transport},
                                             {"algorithm", &options::algorithm},
                                             {"interface", &options::interface},
                                             {"ports", &options::ports},
                                             {"advertise", &options::advertise},
                                             {"secret", &options::secret},
                                             {"job_name", &options::job_name},
                                             {"security", &options::security},
                                             {"log", &options::log},
                                             {"trace", &options::trace},
                                             {"tuning", &options::tuning},
                                             {"ticket_file", &options::ticket_file}},
                                            ", gpu") = required(value, "the value");
  });
}

rondo_status rondo_options_set_seconds(rondo_options* options, const char* name, double value) {
  return guarded([&] {
    field_named<std::optional<rondo::duration>>(
        options, name, {{"timeout", &options::timeout}, {"liveness", &options::liveness}}) = rondo::duration{value};
  });
}

rondo_status rondo_options_use_environment(rondo_options* options, int use) {
  return guarded([&] { required(options, "options")->impl.use_environment = use != 0; });
}

rondo_status rondo_options_on_log(rondo_options* options, void (*take)(void*, int, const char*), void* context) {
  return guarded([&] {
    required(take, "the function");
    required(options, "options")->impl.on_log = [=](rondo::log_level level, std::string_view line) {
      take(context, static_cast<int>(level), std::string{line}.c_str());
    };
  });
}

rondo_status rondo_options_on_idle(rondo_options* options, int (*idle)(void*), void* context) {
  return guarded([&] {
    required(idle, "the function");
    required(options, "options")->impl.on_idle = [=] {
      if (idle(context) != 0) throw rondo::error{rondo::errc::aborted, "a wait was interrupted"};
    };
  });
}

rondo_status rondo_options_on_unhandled(rondo_options* options, void (*take)(void*, rondo_status, const char*),
                                        void* context) {
  return guarded([&] {
    required(take, "the function");
    required(options, "options")->impl.on_unhandled = [=](const rondo::error& failure) {
      take(context, static_cast<rondo_status>(failure.code()), failure.what());
    };
  });
}

rondo_status rondo_options_stop(rondo_options* options) {
  return guarded([&] { required(options, "options")->stop_source.request_stop(); });
}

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

rondo_status rondo_job_into(const char* ticket, rondo_job** job) {
  return create(job, [&] { return new rondo_job{rondo::job::into(required(ticket, "the ticket"))}; });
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

rondo_status rondo_job_from_broadcast(int rank, int size, int (*broadcast)(void*, const char*, rondo_reply*),
                                      void* context, int one_host, rondo_job** job) {
  return create(job, [&] {
    required(broadcast, "the broadcast function");
    const auto send = [=](std::string_view mine) {
      rondo_reply roots;
      check_callback(broadcast(context, std::string{mine}.c_str(), &roots), "broadcast");
      return roots.texts.empty() ? "" : roots.texts.back();
    };
    return new rondo_job{rondo::job::from_broadcast(rank, size, send, one_host != 0)};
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
  return guarded([&] { required(reply, "the reply")->texts.emplace_back(required(text, "the text")); });
}

int rondo_job_rank(const rondo_job* job) { return job != nullptr ? job->impl.rank() : -1; }
int rondo_job_size(const rondo_job* job) { return job != nullptr ? job->impl.size() : -1; }
void rondo_job_destroy(rondo_job* job) { delete job; }

rondo_status rondo_spawn(int size, int (*body)(void*, const rondo_job*), void* context, int* result) {
  return guarded([&] {
    required(result, "the place for the result");
    *result = rondo::spawn(size, as_body(body, context));
  });
}

rondo_status rondo_spawn_threads(int size, int (*body)(void*, const rondo_job*), void* context, int* result) {
  return guarded([&] {
    required(result, "the place for the result");
    *result = rondo::spawn_threads(size, as_body(body, context));
  });
}
