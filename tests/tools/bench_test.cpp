#include <iterator>
#include <nlohmann/json.hpp>
#include <sstream>
#include <vector>

#include "support/command.hpp"

namespace test {
namespace {

// The JSON that a command writes, and its table without the comments.
struct bench_run {
  nlohmann::json file;
  std::vector<std::vector<double>> table;
};

bench_run run_bench(const std::string& command) {
  std::istringstream output{output_of(command + " -J out >table && grep -v '^#' table && echo && cat out")};
  std::vector<std::vector<double>> table;
  for (std::string line; std::getline(output, line) && !line.empty();) {
    std::istringstream cells{line};
    table.emplace_back(std::istream_iterator<double>{cells}, std::istream_iterator<double>{});
  }
  return {nlohmann::json::parse(output), table};
}

// The tables have two decimals.
bool shows(double cell, double figure) { return std::abs(cell - figure) < 0.006; }

}  // namespace

TEST_CASE("rondo-bench finds every type, operator and root right") {
  const std::string flags = " -b 0 -e 64K -f 40 -n 1 -w 0 -d all -o all -r all -R " + std::to_string(GENERATE(0, 1));
  const std::string reductions = output_of("rondo-run -n 3 rondo-bench allreduce" + flags);
  CHECK_THAT(reductions, says("complex128      avg") && says("uint8  bit_xor") && says("Out of bounds values : 0 OK"));
  CHECK_THAT(output_of("rondo-run -n 3 rondo-bench broadcast" + flags), says("half     none     2") && says(": 0 OK"));
}

TEST_CASE("rondo-bench runs and checks every collective") {
  const std::string collective =
      GENERATE("reduce", "scan", "exscan", "sendrecv", "reduce_scatter", "allgather", "gather", "scatter", "alltoall",
               "reduce_scatterv", "allgatherv", "gatherv", "scatterv", "alltoallv");
  CHECK_THAT(
      output_of("rondo-run -n 5 rondo-bench " + collective + " -b 0 -e 3M -f 12 -n 1 -w 0 -d bfloat16 -o avg -r all"),
      says("Out of bounds values : 0 OK"));
  CHECK_THAT(output_of("RONDO_TRANSPORT=tcp rondo-run -n 2 env LD_PRELOAD='" CORRUPTING_SOCKET "' rondo-bench " +
                           collective + " -b 16K -e 16K",
                       1),
             says("FAILED"));
}

TEST_CASE("rondo-bench times a barrier once, since it has no size") {
  CHECK(output_of("rondo-run -n 2 rondo-bench barrier | grep -vc '^#'") == "1\n");
}

TEST_CASE("rondo-bench writes nccl-tests' columns, and the same figures as versioned JSON") {
  const std::string output =
      output_of("rondo-run -n 4 rondo-bench allreduce -b 1K -e 3K -i 1K -m 2 -z 1 -a 3 -J 'a \"b.json'; cat a*");
  CHECK_THAT(output, says("size        count       type    redop  root       time   algbw   busbw #wrong"));
  const auto file = nlohmann::json::parse(output.substr(output.find('{')));
  CHECK(file["version"] == 1);
  REQUIRE(file["results"].size() == 3);
  const auto& last = file["results"][2];
  CHECK((last["size"] == 3072 && last["count"] == 768 && last["in_place"]["wrong"] == 0));
  const double bandwidth = 3.072 / last["in_place"]["time_us"].get<double>();
  CHECK(std::abs((last["in_place"]["algbw_gb_s"].get<double>() / bandwidth) - 1) < 1e-9);
  CHECK(std::abs((last["in_place"]["busbw_gb_s"].get<double>() / bandwidth) - 1.5) < 1e-9);
}

TEST_CASE("rondo-bench times calls one by one, and keeps the machine and the settings but no secret") {
  const std::string mode = GENERATE("alone", "fresh");
  const std::string run = "UCX_NOTE='a \"b\",c' RONDO_SECRET=hidden rondo-run -n 2 rondo-bench allgather -b 4K -e 4K";
  const std::string flags = " --transport tcp --mode " + mode;
  const std::string json = output_of(run + flags + " -J out >/dev/null; cat out");
  const auto file = nlohmann::json::parse(json);
  const auto& times = file["results"][0]["in_place"];
  CHECK((times["time_us"] > 0 && times["p99_us"] > times["time_us"] && times["wrong"] == 0));
  CHECK((file["mode"] == mode && file["variables"]["UCX_NOTE"] == "a \"b\",c" && !file["machine"]["kernel"].empty()));
  CHECK_THAT(json, says("transport: tcp") && !says("hidden"));
  CHECK_THAT(output_of(run + flags + " --csv out; cat out"),
             says("median        p99") &&
                 says("\n1,allgather,,2," + mode + ",cpu,0,4096,512,float,none,-1,in_place,") &&
                 says(",0,0,200,5,1,mean,0,\"") && says("; transport: tcp") && says(R"(UCX_NOTE=a ""b"",c")") &&
                 !says("hidden"));
}

TEST_CASE("rondo-bench loses no results to a signal, or to another file's failure") {
  CHECK_THAT(output_of("echo kept >out; rondo-bench allreduce -e 1M -i 2 --csv out >/dev/null &"
                       "for i in {1..3000}; do [[ -e out.part ]] || sleep 0.01; done; kill $!; wait; cat out out.part"),
             says("kept\nversion,") && says("\n1,allreduce,,1,back-to-back,cpu,0,8,2,"));
  CHECK(output_of("rondo-bench allreduce -e 8 -J /dev/full --csv out >/dev/null; echo $? *; wc -l <out") ==
        "rondo-bench: cannot write /dev/full: No space left on device\n1 out\n3\n");
}

TEST_CASE("rondo-bench replays the gradients of real models") {
  const auto [flags, elements] = GENERATE(table<std::string, std::string>(
      {{"resnet50 --batch 1", " 25557032 "}, {"resnet50 -R 1", " 25557032 "}, {"gpt2 -d int8", " 124439808 "}}));
  CHECK_THAT(output_of("rondo-run -n 2 rondo-bench allreduce -n 1 -w 0 --replay " + flags),
             says(elements) && says(": 0 OK"));
}

TEST_CASE("rondo-bench tune races every algorithm, and writes a table that loads") {
  const std::string transport = GENERATE("shm", "tcp");
  CHECK_THAT(
      output_of(
          "echo edited >rondo-tuning.txt; export RONDO_TRANSPORT=" + transport +
          "; rondo-run -n 3 rondo-bench tune -b 1K -e 64K -f 8 -n 1" +
          " && cat rondo-tuning.txt* && RONDO_TUNING=rondo-tuning.txt rondo-run -n 3 rondo-bench allreduce -e 64K"),
      says("alltoall        65532") && says("\nedited\n") && says("rondo-tuning 1\n") &&
          says("# transport: " + transport) && says(": 0 OK"));
}

TEST_CASE("rondo-microbench takes Google Benchmark's flags, alone and on several ranks", "[examples]") {
  const std::string flags = " --benchmark_min_time=0.001 --benchmark_out=out --benchmark_filter=";
  const auto names_in = [](const std::string& command) {
    std::string names;
    const auto file = nlohmann::json::parse(output_of(command + " &>/dev/null && cat out"));
    for (const auto& each : file["benchmarks"])
      names += each["real_time"] > 0 ? each["name"].get<std::string>() + " " : "";
    return names;
  };
  CHECK_THAT(names_in("rondo-microbench" + flags + "':(256|8)$'"), says("fold/bfloat16/sum/sources:16/bytes:256 ") &&
                                                                       says("copy/streamed/bytes:256 ") &&
                                                                       says("schedule/allreduce/direct/ranks:8 "));
  CHECK(names_in("rondo-run -n 3 rondo-microbench" + flags + "'barrier|alltoall.*:4096'") ==
        "barrier/bytes:0/manual_time alltoall/bytes:4096/manual_time ");
  CHECK_THAT(output_of("rondo-microbench --benchmark_filter=barrier", 2), says("on two or more ranks"));
  CHECK_THAT(output_of("rondo-microbench --benchmark_format=xml", 2), says("bad value"));
}

TEST_CASE("rondo-bench counts wrong elements and then fails") {
  const std::string collective = GENERATE("allreduce", "broadcast");
  CHECK_THAT(output_of("RONDO_TRANSPORT=tcp rondo-run -n 2 env LD_PRELOAD='" CORRUPTING_SOCKET "' rondo-bench " +
                           collective + " -b 4K -e 4K",
                       1),
             says(collective == "allreduce" ? ": 4 FAILED" : ": 2 FAILED"));
}

TEST_CASE("rondo-bench takes times, keywords and switches as people type them") {
  const std::string arguments =
      GENERATE("allreduce -T 90s", "allreduce -T never", "allreduce -z on -R False", "all_reduce",
               "Reduce-Scatter -d INT32 -o bit-and", "allreduce --mode back_to_back");
  CHECK_THAT(output_of("rondo-bench -e 8 " + arguments), says("OK"));
}

TEST_CASE("rondo-bench takes nccl-tests' names, and the values of its flags that change nothing") {
  const auto [name, collective] = GENERATE(table<std::string, std::string>(
      {{"all_reduce_perf", "allreduce"}, {"all_gather_perf", "allgather"}, {"reduce_scatter_perf", "reduce_scatter"}}));
  const auto file = run_bench("rondo-bench " + name +
                              " -b 8 -e 8 -d f8e4m3 -g 1 -t 1 -p 1 -G 0 -C 0 -N 1 -y 0 -S 0 -M 0 -u 0 -x 0 -D 0")
                        .file;
  CHECK((file["collective"] == collective && file["version"] == 1 && file["warm_ups"] == 5));
}

TEST_CASE("after an OSU name, rondo-bench's flags, sizes and table are OSU's") {
  const auto [file, table] =
      run_bench("rondo-run -n 3 rondo-bench osu_allgatherv -m 4:64 -M 50 -i 7 -x 2 -f -c -T mpi_int");
  CHECK((file["version"] == 2 && file["iterations"] == 7 && file["warm_ups"] == 2));
  REQUIRE(table.size() == 3);
  const auto& last = file["results"][2];
  CHECK((last["size"] == 48 && last["type"] == "int32" && last["in_place"].is_null()));
  const auto& times = last["out_of_place"];
  REQUIRE(table[2].size() == 5);
  CHECK((table[2][0] == 16 && shows(table[2][1], times["mean_us"]) && shows(table[2][2], times["min_us"]) &&
         shows(table[2][3], times["max_us"]) && table[2][4] == 7 && times["wrong"] == 0));
}

TEST_CASE("after its own names, rondo-bench takes the flags of OSU that change no other's meaning") {
  const auto file = run_bench("rondo-bench allreduce -m 8:24 -i 8 -x 3 --iterations 4").file;
  CHECK((file["results"].size() == 3 && file["warm_ups"] == 3 && file["iterations"] == 4 && file["version"] == 1));
}

TEST_CASE("rondo-bench reports the least, mean and most over ranks, after the columns of version 1") {
  const std::string run = "rondo-run -n 3 rondo-bench reduce -e 8 -a 3";
  const auto times = run_bench(run + " --full").file["results"][0]["in_place"];
  CHECK((times["min_us"] < times["mean_us"] && times["mean_us"] < times["max_us"] &&
         times["max_us"] == times["time_us"]));
  CHECK(output_of(run + " --csv one >/dev/null;" + run + R"sh( --full --csv two >/dev/null
                  head -1 two | sed "s/^$(head -1 one)//"; tail -qn 1 one two | cut -d, -f1)sh") ==
        ",min_us,mean_us,max_us,compute_us,overall_us,overlap_percent,window\n1\n2\n");
}

TEST_CASE("rondo-bench times and checks ping-pong and windowed bandwidth") {
  const std::string name = GENERATE("osu_latency H H", "osu_bw -W 3", "osu_bibw -W 3", "pingpong", "bandwidth -W 3");
  const std::string flags = " rondo-bench " + name + " -m 16K:16K --iterations 2 -x 0";
  const bool windowed = name.ends_with("-W 3");
  const auto [file, table] = run_bench("rondo-run -n 2" + flags);
  const double time = file["results"][0]["out_of_place"]["time_us"];
  CHECK((table.at(0).at(0) == 16384 && shows(table.at(0).at(1), windowed ? 16384 / time : time)));
  CHECK(file["window"] == (windowed ? nlohmann::json(3) : nlohmann::json()));
  CHECK_THAT(output_of("RONDO_TRANSPORT=tcp rondo-run -n 2 env LD_PRELOAD='" CORRUPTING_SOCKET "'" + flags, 1),
             says("FAILED"));
}

TEST_CASE("rondo-bench reports how much of an async call a computation hides, and checks the call") {
  const std::string name = GENERATE("osu_iallreduce -t 2", "osu_ibcast", "alltoall --overlap 1");
  const std::string flags = " rondo-bench " + name + " -m 16K:16K --iterations 3 -x 1";
  const auto [file, table] = run_bench("rondo-run -n 2" + flags);
  const auto& times = file["results"][0][name == "osu_ibcast" ? "in_place" : "out_of_place"];
  const double overall = times["overall_us"];
  const double compute = times["compute_us"];
  const double alone = times["time_us"];
  REQUIRE(table.at(0).size() == 5);
  CHECK((shows(table[0][1], overall) && shows(table[0][2], compute) && shows(table[0][3], alone) && compute > 0));
  CHECK(shows(table[0][4], std::clamp(100 * (alone + compute - overall) / alone, 0.0, 100.0)));
  CHECK_THAT(output_of("RONDO_TRANSPORT=tcp rondo-run -n 2 env LD_PRELOAD='" CORRUPTING_SOCKET "'" + flags, 1),
             says("FAILED"));
}

TEST_CASE("the ranks of rondo-bench print a usage error once between them") {
  const std::string command =
      GENERATE("rondo-run -n 4 rondo-bench allreduce --fast", "rondo-run -n 4 rondo-bench osu_bw",
               "rondo-run -n 4 rondo-bench allreduce -e 1000G", "rondo-run -n 4 rondo-bench allreduce --transport tpc");
  CHECK(output_of(command + " 2>errors; echo $? $(grep -c ^rondo-bench: errors)") == "2 1\n");
}

TEST_CASE("a rank of rondo-bench prints a usage error that rank 0 does not have") {
  CHECK_THAT(output_of("rondo-run -n 2 sh -c 'exec rondo-bench barrier --flag$RONDO_RANK'", 2),
             says("--flag0") && says("--flag1"));
}

TEST_CASE("rondo-bench refuses the values of nccl-tests and OSU that would change what it measures") {
  const auto [arguments, complaint] = GENERATE(table<std::string, std::string>(
      {{"all_reduce_perf -G 10", "-G takes only 0, since rondo-bench captures no graphs"},
       {"all_reduce_perf -x 2", "-x takes only 0"},
       {"osu_latency", "pingpong needs 2 ranks, not 1"},
       {"osu_latency D D", "runs only on host memory"},
       {"osu_latency H D", "H H or D D"},
       {"osu_bw -b multiple", "-b takes only single"},
       {"osu_allreduce -W 8", "does not go with --window-size"},
       {"osu_allreduce -m 64:8", "larger than the last"},
       {"osu_allreduce -m :", "-m takes sizes such as"},
       {"-i 100 osu_allreduce", "put osu_allreduce first"},
       {"osu_put_bw", "not \"osu_put_bw\""},
       {"pingpong --overlap 1", "has no overlap test"}}));
  CHECK_THAT(output_of("rondo-bench " + arguments, 2), says(complaint));
}

TEST_CASE("rondo-bench names a bad flag and writes nothing") {
  const auto [arguments, complaint] = GENERATE(
      table<std::string, std::string>({{"", "name the collective"},
                                       {"allsorts", "not \"allsorts\""},
                                       {"allreduce -b 8Q", "-b takes a size"},
                                       {"allreduce -b -8", "-b takes a size"},
                                       {"allreduce -e nan", "-e takes a size"},
                                       {"allreduce -b 2K -e 1K", "larger than the last"},
                                       {"allreduce -e 1000G", "which has less"},
                                       {"allreduce -f 0", "-f takes a number from 1"},
                                       {"allreduce -i 0", "-i takes a positive size"},
                                       {"allreduce -n 0", "-n takes a number from 1"},
                                       {"allreduce -d quad", "not \"quad\""},
                                       {"allreduce -d int32 -o avg", "with -d int32, -o takes"},
                                       {"broadcast -r 1", "-r takes a rank from 0 to 0"},
                                       {"allreduce -T soon", "-T takes a time"},
                                       {"allreduce -g 2", "-g takes only 1"},
                                       {"allreduce --mode cold", "--mode takes back-to-back, alone or fresh"},
                                       {"allreduce --mode alone -m 2", "--mode alone does not go with --agg_iters"},
                                       {"allreduce --replay vgg", "--replay takes resnet50 or gpt2"},
                                       {"allreduce --replay gpt2 -e 1M", "--replay does not go with --maxbytes"},
                                       {"broadcast --replay gpt2", "broadcast does not go with --replay"},
                                       {"tune", "tune does not go with --output_file"},
                                       {"allreduce --csv ./out", "name the same file"},
                                       {"allreduce --transport tpc", "tpc"},
                                       {"allreduce -- more", "unexpected argument \"more\""},
                                       {"allreduce --fast", "unknown option --fast"}}));
  CHECK_THAT(output_of("echo kept >out; rondo-bench -J out " + arguments + "; status=$?; cat out; exit $status", 2),
             says(complaint) && says("\nkept\n"));
  CHECK(output_of("rondo-bench allreduce -J no/where", 1) ==
        "rondo-bench: cannot write no/where: No such file or directory\n");
}

}  // namespace test
