// Options and RONDO_* variables: the spellings that are accepted, and the errors for those that are not.
#include <fstream>
#include <rondo/config/environment.hpp>
#include <rondo/config/settings.hpp>
#include <rondo/os/network_interfaces.hpp>

#include "support/ranks.hpp"
#include "support/scratch_directory.hpp"

namespace test {

using rondo::detail::settings;

TEST_CASE("durations read with or without a unit") {
  const auto [input, length] = GENERATE(table<const char*, rondo::duration>({{"30", 30s},
                                                                             {"1.5s", 1500ms},
                                                                             {" 500 MS ", 500ms},
                                                                             {"10min", 10min},
                                                                             {"5m", 5min},
                                                                             {"10sec", 10s},
                                                                             {"2 hours", 2h},
                                                                             {"1h30m", 90min},
                                                                             {"1h 30min", 90min},
                                                                             {"01:30:00", 90min},
                                                                             {"\"5m\"", 5min},
                                                                             {"auto", 30min},
                                                                             {"Never", rondo::forever},
                                                                             {"inf", rondo::forever},
                                                                             {"Infinity", rondo::forever}}));
  const variable timeout{"RONDO_TIMEOUT", input};
  CHECK(settings{{}}.timeout == length);
}

TEST_CASE("keywords mean what they say in their usual other spellings") {
  using rondo::log_level;
  for (const auto& [word, level] : {std::pair{"WARN", log_level::warning},
                                    {"0", log_level::off},
                                    {"None", log_level::off},
                                    {"DEBUG", log_level::info},
                                    {"'info'", log_level::info}})
    CHECK(settings{{.log = word}}.level == level);
  CHECK(settings{{.transport = "libfabric"}}.transport == "ofi");
  const settings defaults{{.transport = "auto",
                           .algorithm = "AUTO",
                           .interface = "all",
                           .ports = "any",
                           .advertise = "none",
                           .tuning = "off"}};
  CHECK((defaults.transport == "automatic" && defaults.forced.to_string() == settings{{}}.forced.to_string()));
  CHECK((defaults.interface.value.empty() && defaults.ports.empty() && defaults.advertise.value.empty()));
  CHECK(settings{{.secret = "\"off\""}}.secret == "\"off\"");
}

TEST_CASE("a trace can be switched off and on by a word, and its folder may start with a tilde") {
  const std::string home = rondo::detail::read_variable("HOME").value_or("");
  const auto [word, folder] = GENERATE_COPY(table<std::string, std::string>({{"0", ""},
                                                                             {"off", ""},
                                                                             {"False", ""},
                                                                             {"no", ""},
                                                                             {"1", "."},
                                                                             {"on", "."},
                                                                             {"./off", "./off"},
                                                                             {"~/t", "/home/t"}}));
  const variable trace{"RONDO_TRACE", word};
  ::setenv("HOME", "/home", 1);
  CHECK(settings{{}}.trace.value == folder);
  ::setenv("HOME", home.c_str(), 1);
}

TEST_CASE("a bad variable is an error that names it and its value") {
  const auto [name, value] = GENERATE(table<const char*, const char*>({{"RONDO_TIMEOUT", "soon"},
                                                                       {"RONDO_TIMEOUT", "-1"},
                                                                       {"RONDO_TIMEOUT", "0"},
                                                                       {"RONDO_TIMEOUT", "1h30"},
                                                                       {"RONDO_TIMEOUT", "10:00"},
                                                                       {"RONDO_TIMEOUT", "5 months"},
                                                                       {"RONDO_TRACE", "~someone/t"},
                                                                       {"RONDO_LIVENESS", "1.2.3"},
                                                                       {"RONDO_LIVENESS", "."},
                                                                       {"RONDO_STREAM_HOLD", "0"},
                                                                       {"RONDO_TRANSPORT", "pigeon"},
                                                                       {"RONDO_ALGORITHM", "ring"},
                                                                       {"RONDO_ALGORITHM", "direct,one_shot"},
                                                                       {"RONDO_PORTS", "7009-7000"},
                                                                       {"RONDO_PORTS", "70000"},
                                                                       {"RONDO_PORTS", "1,,2"},
                                                                       {"RONDO_INTERFACE", "no-such-interface"},
                                                                       {"RONDO_INTERFACE", "10.0.0.0/33"},
                                                                       {"RONDO_LOG", "loud"}}));
  const variable bad{name, value};
  const rondo::error problem = error_from([] { const rondo::communicator world; });
  CHECK(problem.code() == errc::invalid_argument);
  CHECK_THAT(problem.what(), says(text(name, "=\"", value, "\": ")));
}

TEST_CASE("a bad field is an error that names it") {
  CHECK_THROWS_WITH(rondo::communicator({.transport = "pigeon"}),
                    says("options.transport=\"pigeon\": expected one of automatic, shm"));
  CHECK_THROWS_WITH(rondo::communicator({.timeout = -1s}), says("options.timeout must be positive"));
  CHECK_THROWS_WITH(rondo::communicator({.device = -1}), says("options.device"));
  CHECK_THROWS_WITH(rondo::communicator({.interface = "none"}), says("this host has") && says("lo 127.0.0.1"));
  CHECK_THROWS_WITH(rondo::basic_communicator<rondo::transport::tcp>({.transport = "shm"}), says("type says tcp"));
}

TEST_CASE("a field outranks its variable, and use_environment turns the variables off") {
  const variable transport{"RONDO_TRANSPORT", " Shm+TCP "};
  const variable algorithm{"RONDO_ALGORITHM", "Chain, halving-doubling"};
  CHECK(settings{{}}.transport == "shm+tcp");
  CHECK(settings{{}}.forced.to_string() == "allreduce halving_doubling, broadcast chain");
  CHECK(settings{{.transport = "tcp"}}.transport == "tcp");
  CHECK(settings{{.use_environment = false}}.transport == "automatic");
}

TEST_CASE("an unknown variable is a warning, once", "[processes]") {
  require_all(run_job(as::processes, 1, [](const rondo::job& job) {
    const variable misspelt{"RONDO_TIMEOUTT", "1"};
    std::vector<std::string> lines;
    for (int i = 0; i < 2; ++i)
      const rondo::communicator world{
          job, {.on_log = [&](rondo::log_level, std::string_view line) { lines.emplace_back(line); }}};
    expect(lines.size() == 1 && lines[0].find("RONDO_TIMEOUTT") != std::string::npos);
  }));
}

TEST_CASE("a shared-memory algorithm is refused where there is no shared memory") {
  for (const ending& e :
       run_world(as::threads, 2, {.transport = "tcp", .algorithm = "one_shot"}, [](rondo::communicator&) {})) {
    CHECK(e.how == "invalid_argument");
    CHECK_THAT(e.message, says("one_shot needs all ranks on one host and in shared memory"));
  }
}

TEST_CASE("the level of security is read as people write it, and no vague word opens a job") {
  using rondo::detail::security_level;
  const auto level_for = [](const char* word) {
    const variable given{"RONDO_SECURITY", word};
    return rondo::detail::settings{{}}.security;
  };
  for (const char* const word : {"", "auto", " Encrypted ", "TLS", "\"encrypted\"", "1"})
    CHECK(level_for(word) == security_level::encrypted);
  CHECK(level_for("auth") == security_level::authenticated);
  CHECK(level_for("OPEN") == security_level::open);
  for (const char* const word : {"off", "0", "none"})
    CHECK_THROWS_WITH(level_for(word), says("RONDO_SECURITY") && says("encrypted, authenticated, open"));
}

TEST_CASE("a secret's file gives what the variable would, or an error that names the file") {
  const scratch_directory folder;
  const variable named{"RONDO_SECRET_FILE", folder.path + "/secret"};
  const auto secret_in = [&](const std::string& content) {
    std::ofstream{folder.path + "/secret"} << content;
    return rondo::detail::settings{{}}.secret;
  };
  CHECK_THROWS_WITH(rondo::detail::settings{{}}, says("RONDO_SECRET_FILE") && says("No such file"));
  for (const char* const content : {"two words", "two words\n", "\xef\xbb\xbftwo words\r\n\r\n"})
    CHECK(secret_in(content) == "two words");
  CHECK(rondo::detail::settings{{.secret = "field"}}.secret == "field");
  CHECK(rondo::detail::settings{{.use_environment = false}}.secret.empty());
  CHECK_THROWS_WITH(secret_in("\n"), says("is empty"));
  CHECK_THROWS_WITH(secret_in(std::string(70'000, 'x')), says("at most 64 KiB"));
}

TEST_CASE("interfaces are chosen by name, prefix, CIDR and exclusion") {
  namespace os = rondo::detail::os;
  const auto ip = [](const char* numeric) { return os::address::parse(numeric).value_or(os::address{}); };
  const std::vector<os::interface> all{{"docker0", ip("172.17.0.1")}, {"ib0", ip("10.1.0.7")}, {"ib1", ip("fd00::7")}};
  const auto selected = [&](const char* rules) {
    std::string list;
    for (const os::interface& a : os::choose_interfaces(all, {"RONDO_INTERFACE", rules}))
      list += a.ip.to_string() + " ";
    return list;
  };
  CHECK(selected("ib0") == "10.1.0.7 ");
  CHECK(selected("^docker0") == "10.1.0.7 fd00::7 ");
  CHECK(selected("ib*, ^10.0.0.0/8") == "fd00::7 ");
  CHECK(selected("172.16.0.0/12,fd00::/64") == "172.17.0.1 fd00::7 ");
}

}  // namespace test
