// Setting a communicator's options by name.
#include <initializer_list>
#include <string_view>
#include <utility>

#include "boundary.hpp"

namespace {

using rondo::options;
using rondo_c::guarded;
using rondo_c::required;

template <class Field>
Field& field_named(rondo_options* all, const char* name,
                   std::initializer_list<std::pair<std::string_view, Field options::*>> fields) {
  std::string known;
  for (const auto& [field_name, field] : fields) {
    if (field_name == required(name, "the name")) return required(all, "options")->impl.*field;
    known.append(known.empty() ? "" : ", ").append(field_name);
  }
  rondo_c::refuse("the option \"" + std::string{name} + "\" is not one of " + known);
}

}  // namespace

rondo_status rondo_options_create(rondo_options** options) {
  return rondo_c::create(options, [] { return new rondo_options; });
}

void rondo_options_destroy(rondo_options* options) { delete options; }

rondo_status rondo_options_set_text(rondo_options* options, const char* name, const char* value) {
  return guarded([&] {
    field_named<std::optional<std::string>>(options, name,
                                            {{"transport", &options::transport},
                                             {"algorithm", &options::algorithm},
                                             {"interface", &options::interface},
                                             {"ports", &options::ports},
                                             {"advertise", &options::advertise},
                                             {"secret", &options::secret},
                                             {"job_name", &options::job_name},
                                             {"log", &options::log},
                                             {"trace", &options::trace},
                                             {"tuning", &options::tuning}}) = required(value, "the value");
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
