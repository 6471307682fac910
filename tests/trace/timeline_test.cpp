// What a rank records: its totals, its recent calls, and its part of the timeline.
#include <sys/resource.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <rondo/os/host.hpp>
#include <rondo/os/json_append_file.hpp>
#include <rondo/os/procfs.hpp>
#include <set>

#include "support/ranks.hpp"

namespace test {
namespace {

using nlohmann::json;

struct trace_folder {
  trace_folder() = default;
  trace_folder(const trace_folder&) = delete;
  trace_folder& operator=(const trace_folder&) = delete;
  ~trace_folder() {
    std::error_code ignored;
    std::filesystem::remove_all(top, ignored);
  }

  // A long call has a beginning and an end in place of one event, so the ends are listed apart.
  [[nodiscard]] std::vector<json> named(std::string_view name, bool ends = false) const {
    std::vector<json> events;
    for (const auto& file : std::filesystem::directory_iterator{path})
      for (const json& e : json::parse(std::ifstream{file.path()}))
        if (e["name"] == name && (e.value("ph", "") == "E") == ends) events.push_back(e);
    return events;
  }

  std::filesystem::path top =
      std::filesystem::temp_directory_path() / rondo::detail::hex(rondo::detail::os::random_bytes(8));
  std::string path = top / "made on demand";
};

}  // namespace

TEST_CASE("stats count calls, messages, bytes and waiting", "[all_transports]") {
  const rondo::options path{.transport = GENERATE(from_range(transports()))};
  const shared<std::atomic<bool>> waiting;
  require_all(run_world(as::threads, 2, path, [&](rondo::communicator& world) {
    expect(world.stats().calls == 0 && world.stats().bytes == 0);
    std::vector<double> data(10);
    world.allreduce(data);
    world.allgather(std::span{data}.subspan(world.rank() == 0 ? 0 : 5, 5), data);
    world.alltoallv(std::vector<double>(3), std::vector{1 + world.rank(), 2 - world.rank()}, std::span{data}.first(3),
                    std::vector{1 + world.rank(), 2 - world.rank()});
    world.sendrecv(data, 1 - world.rank(), data, 1 - world.rank());
    const rondo::duration before = world.stats().waiting;
    const auto start = std::chrono::steady_clock::now();
    if (world.rank() == 1) {
      wait_until([&] { return waiting->load(); });
      std::this_thread::sleep_for(600ms);
    }
    *waiting = true;
    const auto arrived = std::chrono::steady_clock::now();
    world.barrier();
    const rondo::statistics now = world.stats();
    expect(now.calls == 4 && now.messages == 2 && now.bytes == 80 + 80 + 24 + 160, text(now.bytes));
    expect(now.waiting - before <= std::chrono::steady_clock::now() - arrived);
    expect(world.rank() == 0 ? now.waiting - before > 300ms : arrived - start >= 600ms);
  }));
}

TEST_CASE("another thread sees the waiting grow during a stall") {
  const shared<std::atomic<rondo::communicator*>> stalled;
  require_all(run_world(as::threads, 2, {}, [&](rondo::communicator& world) {
    if (world.rank() == 0) *stalled = &world;
    if (world.rank() == 1) wait_until([&] { return *stalled != nullptr && stalled->load()->stats().waiting > 200ms; });
    world.barrier();
  }));
}

TEST_CASE("a stall's warning and error show the recent calls of the late rank and of the waiting one") {
  std::string warning;
  const auto endings = run_job(as::threads, 2, [&](const rondo::job& job) {
    rondo::communicator world{
        job, {.timeout = 2s, .on_log = [&](auto /*level*/, std::string_view line) { warning = line; }}};
    std::vector<int> data;
    for (; data.size() < 300; data.push_back(0)) world.allreduce(data);
    world.rank() == 1 ? await_failure(world) : world.barrier();
  });
  for (const std::string& words : {warning, endings[0].message}) {
    CHECK_THAT(words, says("\n    after call 298, allreduce sum of 297 int32 at timeline_test.cpp:") &&
                          says("\nRecent calls of rank 0 (") && says("\n  299  allreduce sum of 298 int32") &&
                          says("\n  301  barrier at timeline_test.cpp:") && !says("sum of 200 "));
    CHECK(words.ends_with(", unfinished"));
  }
}

TEST_CASE("one timeline holds all ranks, and the straggler is the one that does not wait") {
  const trace_folder folder;
  const variable chosen{"RONDO_TRACE", folder.path};
  const shared<std::atomic<int>> waiting;
  require_all(run_world(as::threads, 3, {}, [&](rondo::communicator& world) {
    rondo::communicator part = world.split(0);
    if (world.rank() == 1) {
      wait_until([&] { return *waiting == 2; });
      std::this_thread::sleep_for(600ms);
    }
    ++*waiting;
    std::ignore = world.allreduce(1.0F);
    std::vector<int> data(5);
    part.async().sendrecv(data, world.rank(), data, world.rank()).wait();
    part.async().barrier().wait();
  }));
  CHECK(entries_in(folder.path.c_str()) == 1);
  CHECK(folder.named("process_name").size() == 3);
  CHECK(folder.named("send").size() == 6);  // a beginning and an end
  const std::vector<json> calls = folder.named("allreduce");
  REQUIRE(calls.size() == 3);
  const json straggler = *std::ranges::max_element(calls, {}, [](const json& e) { return e["ts"].get<double>(); });
  CHECK(straggler["pid"] == 1);
  CHECK(straggler["args"]["call"] == 2);
  CHECK_THAT(straggler["args"]["text"].get<std::string>(), says("allreduce sum of 1 float32 at timeline_test.cpp:"));
  std::set<int> waiters;
  for (const json& e : folder.named("waiting"))
    if (e["dur"] > 300'000 && e["ts"] < straggler["ts"] &&
        std::ranges::count(calls, e["ts"], [](const json& c) { return c["ts"]; }) != 0)
      waiters.insert(e["pid"].get<int>());
  CHECK(waiters == std::set{0, 2});
  std::set<int> rows;
  for (const char* name : {"allreduce", "barrier"})
    for (const json& e : folder.named(name)) rows.insert(e["tid"].get<int>());
  CHECK(rows.size() == 6);
}

TEST_CASE("a timeline shows a collective and a receive while they are under way, and each call only once") {
  const trace_folder folder;
  require_all(run_world(as::threads, 3, {.trace = folder.path}, [&](rondo::communicator& world) {
    std::array<int, 2> data{};
    if (world.rank() == 1) world.recv(data, 2);
    if (world.rank() == 2) {
      const std::string file = std::filesystem::directory_iterator { folder.path } -> path();
      for (const char* words : {R"("ph":"B","name":"barrier","pid":0)", R"("name":"under way","pid":1)"})
        wait_until([&] { return rondo::detail::os::read_file(file).find(words) != std::string::npos; });
      world.send(data, 1);
    }
    world.barrier();
  }));
  std::vector<json> calls = folder.named("barrier");
  std::vector<json> ends = folder.named("barrier", true);
  CHECK(calls.size() == 3);
  for (std::vector<json>* events : {&calls, &ends}) std::erase_if(*events, [](const json& e) { return e["pid"] != 0; });
  REQUIRE((calls.size() == 1 && ends.size() == 1));
  CHECK((calls[0]["args"]["call"] == 1 && calls[0]["tid"] == ends[0]["tid"] && calls[0]["ts"] < ends[0]["ts"]));
  const std::vector<json> marks = folder.named("under way");
  const auto first = std::ranges::find(marks, 1, [](const json& e) { return e["pid"].get<int>(); });
  REQUIRE(first != marks.end());
  CHECK_THAT((*first)["args"]["text"].get<std::string>(), says("recv of 2 int32 from rank 2 with tag 0 at timeline_"));

  // A receive that was still thought to be under way would get a marker as the file is finished.
  for (const json& mark : marks)
    if (mark["args"]["text"].get<std::string>().starts_with("recv")) CHECK(mark["ts"] < ends[0]["ts"]);
}

TEST_CASE("a timeline shows a shrink that is under way") {
  const trace_folder folder;
  require_all(run_world(as::threads, 2, {.trace = folder.path}, [&](rondo::communicator& world) {
    if (world.rank() == 0) {
      world.abort("to shrink");
    } else {
      std::ignore = error_from([&] { world.barrier(); });
      const std::string file = std::filesystem::directory_iterator { folder.path } -> path();
      wait_until([&] { return rondo::detail::os::read_file(file).find("shrink, for ") != std::string::npos; });
    }
    expect(world.shrink().size() == 2);
  }));
}

TEST_CASE("users' text in a timeline stays text") {
  const trace_folder folder;
  rondo::communicator{{.trace = folder.path}}.abort("\"}],\\\n\t é 🙂 \xff \xc0\x80 \xed\xa0\x80 \xe2\x82");
  const std::vector<json> marks = folder.named("aborted");
  REQUIRE(marks.size() == 1);
  CHECK(marks[0]["args"]["text"] == "rank 0 aborted: \"}],\\\n\t é 🙂 � �� ��� ��");
}

TEST_CASE("a timeline is whole although its writers are killed, or one keeps the lock", "[processes]") {
  const trace_folder folder;
  run_world(as::processes, 1, {.trace = folder.path}, [&](rondo::communicator& world) {
    const std::string file = std::filesystem::directory_iterator { folder.path } -> path();
    std::ofstream{file} << "[{\"name\":\"whole\"}\n,{\"name\":\"cut sh";
    world.barrier();
    wait_until([&] { return std::filesystem::file_size(file) > 100; });
    const rondo::detail::os::json_append_file frozen{file};
    expect(frozen.lock());
    std::ignore = world.allreduce(1);
    wait_until([&] {
      return std::filesystem::exists(file.substr(0, file.size() - 5) + "-rank0.json") &&
             std::filesystem::file_size(file.substr(0, file.size() - 5) + "-rank0.json") != 0;
    });
    ::raise(SIGKILL);
  });
  for (const char* name : {"whole", "barrier", "allreduce"}) CHECK(folder.named(name).size() == 1);
}

TEST_CASE("a timeline that cannot keep up says how much it has left out") {
  const trace_folder folder;
  constexpr std::size_t calls = 80'000;
  {
    rondo::communicator alone{{.trace = folder.path}};
    const rondo::detail::os::json_append_file slow{std::filesystem::directory_iterator{folder.path} -> path()};
    REQUIRE(slow.lock());
    for (std::size_t i = 0; i < calls; ++i) alone.barrier();
  }
  std::size_t left_out = 0;
  for (const json& gap : folder.named("gap")) left_out += std::stoul(gap["args"]["text"].get<std::string>());
  CHECK(folder.named("barrier").size() + left_out == calls);
}

TEST_CASE("a timeline's folder that cannot be made is refused, and a full disk is only a warning", "[processes]") {
  const rondo::error problem = error_from([] { const rondo::communicator alone{{.trace = "/proc/self/cmdline"}}; });
  CHECK(problem.code() == errc::invalid_argument);
  CHECK_THAT(problem.what(), says("options.trace=\"/proc/self/cmdline\"") && says("Not a directory"));

  const trace_folder folder;
  require_all(run_job(as::processes, 1, [&](const rondo::job& job) {
    const rlimit small{2000, 2000};
    expect(::setrlimit(RLIMIT_FSIZE, &small) == 0);
    std::string warning;
    rondo::communicator alone{
        job, {.trace = folder.path, .on_log = [&](auto /*level*/, std::string_view line) { warning = line; }}};
    for (int i = 0; i < 100; ++i) alone.barrier();
    alone.close();
    expect(warning.find("is incomplete: cannot write: File too large") != std::string::npos, warning);
  }));
  CHECK(folder.named("barrier").size() < 100);
}

}  // namespace test
