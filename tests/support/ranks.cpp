#include "support/ranks.hpp"

#include <filesystem>
#include <rondo/config/environment.hpp>
#include <rondo/os/memory.hpp>
#include <rondo/wire/codec.hpp>

namespace test {
namespace {

namespace wire = rondo::detail::wire;
using rondo::detail::read_variable;

void print_if_verbose(const rondo::job& job, const std::exception& problem) {
  if (read_variable("TEST_VERBOSE")) std::fprintf(stderr, "rank %d threw %s\n", job.rank(), problem.what());
}

// Returns the rank's `ending`, encoded for shared memory.
std::string run_rank(const rondo::job& job, const std::function<void(const rondo::job&)>& body) {
  try {
    body(job);
  } catch (const rondo::error& problem) {
    print_if_verbose(job, problem);
    return wire::pack(to_string(problem.code())) + wire::pack_list(problem.ranks()) + wire::pack(problem.message());
  } catch (const std::exception& problem) {
    print_if_verbose(job, problem);
    return wire::pack("threw", 0, problem.what());
  }
  return wire::pack("finished", 0, "");
}

}  // namespace

void expect(bool holds, std::string_view what, std::source_location where) {
  if (!holds) throw std::runtime_error{text(where.file_name(), ":", where.line(), ": expectation failed ", what)};
}

rondo::error error_from(const std::function<void()>& action, std::source_location where) {
  try {
    action();
  } catch (const rondo::error& problem) {
    return problem;
  }
  throw std::runtime_error{text(where.file_name(), ":", where.line(), ": no rondo::error was thrown")};
}

bool mentions(const rondo::error& problem, std::string_view words) {
  return problem.message().find(words) != std::string_view::npos;
}

std::shared_ptr<std::byte> map_shared_memory(std::size_t bytes) {
  return rondo::detail::os::map(bytes, MAP_SHARED | MAP_ANONYMOUS, -1);
}

std::vector<ending> run_job(as kind, int size, const std::function<void(const rondo::job&)>& body) {
  constexpr std::size_t note_bytes = 2048;
  const shared<std::array<std::array<char, note_bytes>, 256>> notes;
  const auto rank_body = [&](const rondo::job& job) {
    const std::string note = run_rank(job, body);
    note.copy(notes->at(static_cast<std::size_t>(job.rank())).data(), note_bytes);
  };
  if (kind == as::processes || read_variable("TEST_AS_PROCESSES")) {
    rondo::spawn(size, rank_body);
  } else {
    rondo::spawn_threads(size, rank_body);
  }
  std::vector<ending> endings;
  for (const auto& note : std::span{*notes}.first(static_cast<std::size_t>(size))) {
    wire::reader in{{note.data(), note.size()}};
    endings.push_back({in.bytes(), in.ranks(), in.bytes()});
    if (endings.back().how.empty()) endings.back().how = "vanished";
  }
  return endings;
}

std::vector<ending> run_world(as kind, int size, const rondo::options& options,
                              const std::function<void(rondo::communicator&)>& body) {
  return run_job(kind, size, [&](const rondo::job& job) {
    rondo::communicator world{job, options};
    body(world);
  });
}

void expect_all(const std::vector<ending>& endings, std::string_view how) {
  std::string others;
  for (const ending& e : endings) others += e.how == how ? "" : text("\n", e.how, ": ", e.message);
  expect(others.empty(), others);
}

void require_ending(const ending& actual, std::string_view how, const std::vector<int>& ranks) {
  INFO(actual.message);
  REQUIRE(actual.how == how);
  REQUIRE(actual.ranks == ranks);
}

void require_all(const std::vector<ending>& endings, std::string_view how, const std::vector<int>& ranks) {
  std::string all;
  for (const ending& e : endings) all += text(e.how, ": ", e.message, "\n");
  INFO(all);
  for (const ending& e : endings) require_ending(e, how, ranks);
}

std::optional<std::string> network_under_test() { return read_variable("TEST_NETWORK"); }

std::vector<std::string> transports() {
  const auto network = network_under_test();
  return network ? std::vector{*network} : std::vector<std::string>{"shm", "tcp"};
}

std::vector<rondo::options> every_path() {
  std::vector<rondo::options> paths;
  if (!network_under_test())
    paths = {{.transport = "shm", .algorithm = "one_shot"},
             {.transport = "shm", .algorithm = "two_shot"},
             {.transport = "shm+tcp", .algorithm = "direct"}};
  for (const std::string& transport : transports())
    for (const char* algorithms :
         {"automatic", "dissemination,binomial", "halving_doubling,chain", "direct,scatter_allgather"})
      paths.push_back({.transport = transport, .algorithm = algorithms});
  return paths;
}

std::string name_of(const rondo::options& path) {
  return text(path.transport.value_or("automatic"), " with ", path.algorithm.value_or("automatic"));
}

std::ptrdiff_t entries_in(const char* directory) {
  return std::distance(std::filesystem::directory_iterator{directory}, std::filesystem::directory_iterator{});
}

void wait_until(const std::function<bool()>& holds, std::source_location where) {
  const auto limit = std::chrono::steady_clock::now() + 60s;
  while (!holds()) {
    expect(std::chrono::steady_clock::now() < limit, "within a minute", where);
    std::this_thread::sleep_for(1ms);
  }
}

}  // namespace test
