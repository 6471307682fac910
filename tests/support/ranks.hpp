// Running ranks from a test. Catch2's assertions work in neither threads nor child processes, so ranks use `expect`,
// and the test asserts on how each rank ended.
#pragma once

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <memory>
#include <optional>
#include <rondo/api.hpp>
#include <rondo/util/text.hpp>
#include <source_location>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "support/catch.hpp"

namespace test {

using namespace std::chrono_literals;
using rondo::errc;
using rondo::detail::text;

// Throws std::runtime_error unless the condition holds.
void expect(bool holds, std::string_view what = "", std::source_location where = std::source_location::current());

// Throws std::runtime_error unless `action` throws a rondo::error.
rondo::error error_from(const std::function<void()>& action,
                        std::source_location where = std::source_location::current());

bool mentions(const rondo::error& problem, std::string_view words);

std::shared_ptr<std::byte> map_shared_memory(std::size_t bytes);

// An object that forked ranks share with the test.
template <class T>
class shared {
 public:
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }

 private:
  std::shared_ptr<std::byte> memory_ = map_shared_memory(sizeof(T));
  T* object_ = new (memory_.get()) T{};
};

// How one rank ended: "finished", "vanished", an error code's name, or "threw" for any other exception.
struct ending {
  std::string how;
  std::vector<int> ranks;
  std::string message;
};

enum class as : std::uint8_t { threads, processes };

// TEST_AS_PROCESSES turns threads into processes. TEST_VERBOSE prints each rank's exception at once, which helps when
// another rank never ends.
std::vector<ending> run_job(as kind, int size, const std::function<void(const rondo::job&)>& body);

std::vector<ending> run_world(as kind, int size, const rondo::options& options,
                              const std::function<void(rondo::communicator&)>& body);

// For a child process, where Catch2's assertions do not work.
void expect_all(const std::vector<ending>& endings, std::string_view how = "finished");

void require_ending(const ending& actual, std::string_view how, const std::vector<int>& ranks = {});
void require_all(const std::vector<ending>& endings, std::string_view how = "finished",
                 const std::vector<int>& ranks = {});

// Tests tagged [all_transports] run again on each library and provider, with TEST_NETWORK set to ucx or ofi.
std::optional<std::string> network_under_test();

std::vector<std::string> transports();

// Every way in which a call can travel on one host.
std::vector<rondo::options> every_path();

std::string name_of(const rondo::options& path);

// Sets an environment variable for the length of a test.
class variable {
 public:
  variable(const char* name, const std::string& value) : name_{name} { ::setenv(name, value.c_str(), 1); }
  variable(const variable&) = delete;
  variable& operator=(const variable&) = delete;
  ~variable() { ::unsetenv(name_); }

 private:
  const char* name_;
};

std::ptrdiff_t entries_in(const char* directory);

// Throws std::runtime_error after a minute.
void wait_until(const std::function<bool()>& holds, std::source_location where = std::source_location::current());

// Throws the communicator's failure once this rank has heard of it. A collective would not do, because it succeeds if
// it gets all its data before the news arrives.
void await_failure(auto& world) {
  wait_until([&] {
    world.check();
    return false;
  });
}

}  // namespace test
