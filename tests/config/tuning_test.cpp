#include <filesystem>
#include <fstream>
#include <rondo/engine/plan/selector.hpp>
#include <rondo/os/host.hpp>
#include <rondo/schedule/catalogue.hpp>

#include "support/oracle.hpp"
#include "support/ranks.hpp"

namespace test {
namespace {

using rondo::detail::tuning_table;

tuning_table table_of(std::string_view content) { return {{"RONDO_TUNING", "t.txt"}, content}; }

struct table_file {
  explicit table_file(const std::string& rules) { std::ofstream{path} << "rondo-tuning 1\n" << rules; }
  table_file(const table_file&) = delete;
  table_file& operator=(const table_file&) = delete;
  ~table_file() { ::unlink(path.c_str()); }

  std::string path = std::filesystem::temp_directory_path() / rondo::detail::hex(rondo::detail::os::random_bytes(8));
};

}  // namespace

TEST_CASE("a tuning table reads the same whatever an editor has done to it") {
  const std::string plain = table_of("rondo-tuning 1\nallreduce 4 * 1024 2097152 direct\n").to_string();
  CHECK_THAT(plain, says("1 tuning rules"));
  CHECK(table_of("\xef\xbb\xbf# mine\r\n\r\nRondo-Tuning\t1\r\n  AllReduce  4\t* 1k 2M DIRECT#why").to_string() ==
        plain);
  CHECK(table_of("rondo-tuning 1\rallreduce 4 * 1K 2M direct\r").to_string() == plain);
  CHECK(table_of("rondo-tuning 1\nallreduce 4 * 1K 3M direct\n").to_string() != plain);
}

TEST_CASE("a bad line of a tuning table is an error with its number") {
  const auto [line, expected_text] = GENERATE(table<std::string, std::string>({
      {"allreduce * * * direct", "expected 6 words"},
      {"allsorts * * * * direct", "there is no collective \"allsorts\""},
      {"split * * * * automatic", "there is no collective"},
      {"broadcast * * * * one_shot", "broadcast has no algorithm \"one_shot\"; it has automatic, binomial, chain,"},
      {"allreduce * * * * ring", "allreduce has no algorithm"},
      {"allreduce 0 * * * direct", "expected a positive number or *"},
      {"allreduce * -1 * * direct", "expected a positive number or *"},
      {"allreduce * * 1.5K * direct", "expected a size"},
      {"allreduce * * * K direct", "expected a size"},
      {"allreduce * * * 99999999999999999999 direct", "expected a size"},
      {"allreduce * * 2K 1K direct", "the first size is larger"},
  }));
  const std::string content = "rondo-tuning 1\r\n\r\n# fine\r\n" + line;
  CHECK_THAT(error_from([&] { table_of(content); }).what(), says("RONDO_TUNING=\"t.txt\": line 4: " + expected_text));
}

TEST_CASE("a file that is no tuning table of this version is refused") {
  CHECK_THAT(error_from([] { table_of("rondo-tuning 2\n"); }).what(), says("line 1: this rondo reads version 1"));
  CHECK_THAT(error_from([] { table_of("allreduce * * * * direct\n"); }).what(), says("line 1: a table must start"));
  CHECK_THAT(error_from([] { table_of(""); }).what(), says("a table must start"));
  const auto [path, expected_text] = GENERATE(table<std::string, std::string>(
      {{"/no/where", "No such file"}, {"/", "Is a directory"}, {"/dev/zero", "up to 1 MiB"}}));
  const variable tuning{"RONDO_TUNING", path};
  CHECK_THAT(error_from([] { const rondo::communicator world; }).what(), says(expected_text));
}

TEST_CASE("the first rule that fits a call decides, unless an algorithm is forced") {
  using namespace rondo::detail;
  const auto choice_for = [](collective kind, std::size_t bytes, forced_algorithms forced = {}) {
    comm_topology topology{placement{std::vector{0, 0, 1, 1}}};
    topology.shared_memory = false;
    topology.forced = forced;
    topology.tuning_rules =
        table_of(
            "rondo-tuning 1\nallreduce 5 * * * direct\nallreduce * 1 * * direct\n"
            "allreduce 4 2 1K 2K halving_doubling\nallreduce * * 1K * direct\nbroadcast * * * * chain")
            .rules;
    const auto& schedules =
        kind == collective::broadcast ? schedules_for<collective::broadcast> : schedules_for<collective::allreduce>;
    return name_of(select_plan({.kind = kind, .count = bytes}, topology, schedules).schedule->name);
  };
  CHECK(choice_for(collective::allreduce, 1023) == "dissemination");
  CHECK(choice_for(collective::allreduce, 1024) == "halving_doubling");
  CHECK(choice_for(collective::allreduce, 2048) == "halving_doubling");
  CHECK(choice_for(collective::allreduce, 2049) == "direct");
  CHECK(choice_for(collective::broadcast, 8) == "chain");
  CHECK(choice_for(collective::allreduce, 1024, {.allreduce = algorithm::dissemination}) == "dissemination");
}

TEST_CASE("tuning changes the path of a call and none of its bits") {
  const table_file file{
      "allreduce * * * 1K direct\nallreduce * * * 100K one_shot\nallreduce * * * * halving_doubling\n"};
  const rondo::options chosen{.transport = GENERATE("shm", "tcp"), .tuning = file.path};
  require_all(run_world(as::threads, 3, chosen, [&](rondo::communicator& world) {
    for (const std::size_t count : {7U, 9000U, 70'000U}) {
      std::vector<oracle::bytes> inputs(3);
      for (std::size_t rank = 0; rank < 3; ++rank)
        inputs[rank] = oracle::random_elements(oracle::type::f32, count, rank);
      std::vector<float> data(count);
      std::memcpy(data.data(), inputs[static_cast<std::size_t>(world.rank())].data(), count * sizeof(float));
      world.allreduce(data);
      expect(!oracle::first_difference(oracle::type::f32, std::as_bytes(std::span{data}),
                                       oracle::reduce(oracle::type::f32, oracle::op::sum, inputs)));
    }
    expect(world.describe().find("3 tuning rules") != std::string::npos);
  }));
}

TEST_CASE("a rank with another tuning table is named at start-up") {
  const table_file usual{"allreduce * * * 1K direct"};
  const table_file odd{"allreduce * * * 2K direct"};
  const auto endings = run_job(as::threads, 3, [&](const rondo::job& job) {
    const rondo::communicator world{job, {.tuning = (job.rank() == 1 ? odd : usual).path}};
  });
  require_all(endings, "mismatch", {1});
  CHECK_THAT(endings[0].message, says("tuning table"));
}

}  // namespace test
