// The parsers of TF_CONFIG, Slurm's node lists and host:port. The random cases start from the expected result and
// generate a text for it.
#include <random>
#include <rondo/config/environment.hpp>
#include <rondo/launch/job_description.hpp>
#include <rondo/launch/launchers/tensorflow.hpp>
#include <rondo/launch/parse/host_port.hpp>
#include <rondo/launch/parse/slurm_node_list.hpp>

#include "support/ranks.hpp"

namespace test {
namespace {

namespace detail = rondo::detail;
using names = std::vector<std::string>;

names nodes_in(const std::string& list) { return detail::parse_node_list({"LIST", list}); }

// "rank/size launcher"
std::string read_tf(const std::string& config) {
  const detail::job_description job = detail::launchers::read_tf_config({"TF_CONFIG", config});
  return text(job.rank, "/", job.size, " ", job.launcher);
}

struct text_generator {
  std::mt19937 random{static_cast<unsigned>(std::stoul(detail::read_variable("TEST_SEED").value_or("1")))};

  int below(int limit) { return static_cast<int>(random() % static_cast<unsigned>(limit)); }
  std::string one_of(const names& choices) { return choices[random() % choices.size()]; }
  std::string space() { return one_of({"", "", " ", "\n    ", "\r\n", "\t"}); }

  std::string list(const names& items, const char* open, const char* close) {
    std::string out = open + space();
    for (const std::string& item : items) out += text(&item == items.data() ? "" : ",", space(), item, space());
    return out + close;
  }

  std::string object(names members) {
    if (below(2) == 0)
      members.push_back(member("extra", one_of({"null", "-1.5E+3", R"({"task": [true, {}]})", R"("a\"}\\\u00e9")"})));
    std::ranges::shuffle(members, random);
    return list(members, "{", "}");
  }

  std::string member(const std::string& key, const std::string& value) {
    return text("\"", key, "\"", space(), ":", space(), value);
  }

  std::string corrupt(std::string input) {
    constexpr std::string_view marks = "{}[]\",:\\-(x)09 \xff";
    for (int edits = 1 + below(3); edits > 0; --edits)
      input.replace(random() % (input.size() + 1), random() % 3, random() % 2, marks[random() % marks.size()]);
    return input;
  }
};

// Whether `read` throws invalid_argument with a message that names `variable`. Any other exception fails the test.
bool is_refused(const std::function<void()>& read, std::string_view variable) try {
  read();
  return false;
} catch (const rondo::error& problem) {
  if (problem.code() != errc::invalid_argument || !problem.message().starts_with(variable)) throw;
  return true;
}

}  // namespace

TEST_CASE("Slurm's node lists and task counts are expanded") {
  CHECK(nodes_in("n[009-011]") == names{"n009", "n010", "n011"});
  CHECK(nodes_in("a,b[1,3],c") == names{"a", "b1", "b3", "c"});
  CHECK(nodes_in("x[9-10]") == names{"x9", "x10"});
  CHECK(nodes_in("gpu-a-7\r\n") == names{"gpu-a-7"});
  CHECK(nodes_in("r[1-2]n[1-2]") == names{"r1n1", "r1n2", "r2n1", "r2n2"});
  CHECK(nodes_in(" a, b[1, 2]-ib.example\nc,") == names{"a", "b1-ib.example", "b2-ib.example", "c"});
  CHECK(nodes_in("n[1-65536]").size() == 65536);
  CHECK(detail::parse_task_counts({"COUNTS", "2(x3), 1\n"}) == std::vector{2, 2, 2, 1});
}

TEST_CASE("a bad or excessive node list or task count is refused with the cause") {
  CHECK_THROWS_WITH(nodes_in("n[1-3"), says("LIST=\"n[1-3\": a bracket is never closed"));
  for (const char* const list : {"n[3-1]", "n[]", "n[1-2-3]", "n[a]", "n[[1]]", "n[1-99999999999]"})
    CHECK_THROWS_WITH(nodes_in(list), says("neither a number nor a rising range"));
  CHECK_THROWS_WITH(nodes_in("n1];ls"), says("cannot hold \"]\""));
  CHECK_THROWS_WITH(nodes_in(" , "), says("lists no node"));
  for (const char* const list : {"n[0-65536]", "n[1-999999999]", "a[1-999]b[1-999]", "a[1-65536],b"})
    CHECK_THROWS_WITH(nodes_in(list), says("more than 65536 nodes"));
  CHECK_THROWS_WITH(nodes_in(std::string(256, 'n')), says("at most 255 characters"));
  CHECK_THROWS_WITH(nodes_in(std::string((1 << 20) + 1, ',')), says("longer than 1048576 bytes"));
  for (const char* const counts : {"", "2(x0)", "2(3)", "2(x3", "-1", "2,,1"})
    CHECK_THROWS_WITH(detail::parse_task_counts({"COUNTS", counts}), says("is no count of tasks"));
  CHECK_THROWS_WITH(detail::parse_task_counts({"COUNTS", "1(x65536),1"}), says("more than 65536 nodes"));
}

TEST_CASE("random sets of nodes come back from their short form") {
  text_generator generator;
  for (int trial = 0; trial < 500; ++trial) {
    names expected;
    std::string list;
    for (int entries = 1 + generator.below(4); entries > 0; --entries) {
      const std::string stem = generator.one_of({"n", "gpu-a-", "r2_n", "10.0.0."});
      const std::string tail = generator.one_of({"", "-ib"});
      const auto to_string = [width = static_cast<std::size_t>(generator.below(5))](int number) {
        return std::string(width - std::min(width, text(number).size()), '0') + text(number);
      };
      names ranges;
      for (int count = 1 + generator.below(3); count > 0; --count) {
        const int first = generator.below(120);
        const int last = first + generator.below(12);
        ranges.push_back(first == last ? to_string(first) : to_string(first) + "-" + to_string(last));
        for (int number = first; number <= last; ++number) expected.push_back(text(stem, to_string(number), tail));
      }
      list += text(list.empty() ? "" : ",", generator.space(), stem, generator.list(ranges, "[", "]"), tail);
    }
    INFO(list);
    REQUIRE(nodes_in(list) == expected);
    is_refused([&] { expect(!nodes_in(generator.corrupt(list)).front().empty()); }, "LIST");
  }
}

TEST_CASE("host:port is read as people write it, and otherwise refused with the cause") {
  const auto read = [](const std::string& input) { return detail::host_port::parse({"AT", input}).to_string(); };
  text_generator generator;
  for (int trial = 0; trial < 500; ++trial) {
    const std::string plain = text(generator.one_of({"node0", "A-1.b_c.local.", "10.0.0.1", "[fd00::1]", "[::]"}), ":",
                                   1 + generator.below(65535));
    const std::string written =
        text(generator.space(), generator.one_of({"", "tcp://", "grpc://"}), plain, generator.space());
    REQUIRE(read(written) == plain);
    const std::string corrupted = generator.corrupt(written);
    if (!is_refused([&] { read(corrupted); }, "AT")) REQUIRE(read(read(corrupted)) == read(corrupted));
  }
  for (const char* const input : {"node0", "node0:", "node0:0", "node0:65536", "fd00::1:29400", "[fd00::1]", "a:1:2"})
    CHECK_THROWS_WITH(read(input), says("expected host:port"));
  CHECK_THROWS_WITH(read(":29400"), says("the host is missing"));
  CHECK_THROWS_WITH(read("$(JOB)-0:29400"), says("cannot hold \"$\""));
  CHECK_THROWS_WITH(read("[fd00:::1]:1"), says("nor an IPv6 address"));
  CHECK_THROWS_WITH(read(std::string(256, 'n') + ":1"), says("at most 255 characters"));
}

TEST_CASE("random TF_CONFIGs give the chief rank 0 and the workers the rest") {
  text_generator generator;
  int refused = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    const int chiefs = generator.below(2);
    const int size = 1 + generator.below(6);
    const int rank = generator.below(size);
    const std::string chief = generator.one_of({"chief", "master"});
    names workers;
    for (int each = chiefs; each < size; ++each) workers.push_back(text("\"h", each, ":", 2222 + each, "\""));
    names cluster{generator.member("worker", generator.list(workers, "[", "]")),
                  generator.member("evaluator", R"(["e:1"])")};
    if (chiefs == 1) cluster.push_back(generator.member(chief, R"(["h0:2222"])"));
    const std::string quote = generator.one_of({"", "\""});
    const std::string task =
        generator.object({generator.member("type", text("\"", rank < chiefs ? chief : "worker", "\"")),
                          generator.member("index", text(quote, std::max(rank - chiefs, 0), quote))});
    const std::string config =
        generator.space() +
        generator.object({generator.member("cluster", generator.object(cluster)), generator.member("task", task)}) +
        generator.space();
    INFO(config);
    REQUIRE(read_tf(config) == text(rank, "/", size, " TF_CONFIG at h0:2222"));
    REQUIRE(is_refused([&] { read_tf(config.substr(0, generator.random() % config.rfind('}'))); }, "TF_CONFIG"));
    refused += is_refused([&] { read_tf(generator.corrupt(config)); }, "TF_CONFIG") ? 1 : 0;
  }
  CHECK(refused > 500);
}

TEST_CASE("TF_CONFIG's rarer forms are read, and its mistakes are named") {
  const auto with_task = [](const std::string& task) {
    return read_tf(R"({"cluster": {"chief": ["c:1"], "worker": ["a:1", "b:1",], "ps": ["p:1"]}, "task": )" + task +
                   "}");
  };
  CHECK(read_tf("{}") == "0/1 TF_CONFIG, with no cluster");
  CHECK(read_tf(R"({"Cluster": {"Chief": ["c:1"], "worker": ["a:1"]}, "Task": {"type": "worker"}})") ==
        "1/2 TF_CONFIG at c:1");
  CHECK(with_task(R"({"type": "chief"})") == "0/3 TF_CONFIG at c:1");
  CHECK(with_task(R"({"type": "Worker", "index": 0, "\u0069ndex": 1})") == "2/3 TF_CONFIG at c:1");
  CHECK(with_task(R"({"type": "evaluator", "index": 0})") == "0/1 TF_CONFIG, whose evaluator stands alone");
  CHECK(read_tf("\xef\xbb\xbf"
                R"({"cluster": {"worker": {"1": "b:1", "0": "a:1"}}, "task": {"type": "worker", "index": 1}})") ==
        "1/2 TF_CONFIG at a:1");

  CHECK_THROWS_WITH(with_task("null"), says("task.type must be"));
  CHECK_THROWS_WITH(with_task(R"({"type": "worker"})"), says("task.index is missing"));
  CHECK_THROWS_WITH(with_task(R"({"type": "worker", "index": 2})"),
                    says("task.index is 2, but cluster.worker lists 2"));
  for (const std::string index : {"-1", "0.5", "true", "\"one\"", "[0]", "99999999999"})
    CHECK_THROWS_WITH(with_task(R"({"type": "worker", "index": )" + index + "}"), says("must be a whole number"));
  CHECK_THROWS_WITH(read_tf("{'cluster': {}}"), says("expected a key in double quotes at byte 2"));
  CHECK_THROWS_WITH(read_tf("{} {}"), says("expected the end at byte 4"));
  CHECK_THROWS_WITH(read_tf(R"({"cluster": {"chief": ["c:1"], "workers": ["a:1"]}, "task": {"type": "chief"}})"),
                    says("tasks of the type \"workers\""));
  for (const char* const config :
       {R"({"worker": ["a:1", "b:1"], "index": 1})", R"({"workers": ["a:1"]})", R"({"clusters": {"worker": ["a:1"]}})"})
    CHECK_THROWS_WITH(read_tf(config), says("is out of place"));
  CHECK_THROWS_WITH(read_tf("[]"), says("expected an object"));
  CHECK_THROWS_WITH(read_tf(R"({"task": {"type": "worker", "index": 0}})"), says("a task but no cluster"));
  CHECK_THROWS_WITH(read_tf(R"({"cluster": {"worker": "a:1"}})"), says("must be a list"));
  CHECK_THROWS_WITH(read_tf(R"({"cluster": {"worker": {"3": "a:1"}}})"), says("is sparse"));
  CHECK_THROWS_WITH(read_tf(R"({"cluster": {"worker": ["a:1", "b"]}})"),
                    says("cluster.worker[1]=\"b\": expected host:port"));
  CHECK_THROWS_WITH(
      read_tf(R"({"cluster": {"worker": ["localhost:1", "b:1"]}, "task": {"type": "worker", "index": 0}})"),
      says("b:1 cannot reach the first task at localhost:1"));
  CHECK_THROWS_WITH(read_tf(std::string(100'000, '[')), says("nests more than 32 deep"));
  CHECK_THROWS_WITH(read_tf(std::string((1 << 20) + 1, ' ')), says("longer than 1048576 bytes"));
}

}  // namespace test
