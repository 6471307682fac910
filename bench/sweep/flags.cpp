#include "flags.hpp"

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <rondo/core/version.hpp>
#include <stdexcept>

#include "../arguments.hpp"
#include "dialects.hpp"
#include "models.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

constexpr const char* usage = R"(usage: [launcher] rondo-bench COLLECTIVE [options]
       [launcher] rondo-bench tune [options]

example: rondo-run -n 4 rondo-bench allreduce -b 8 -e 128M -f 2 --mode fresh --csv results.csv

Times a collective and checks its results. `tune` times the algorithms of each, and writes a table for RONDO_TUNING. A
size is that of the larger buffer, and may end in K, M or G. The collectives:

  allreduce  broadcast  reduce  scan  exscan  barrier  sendrecv (round a ring)
  reduce_scatter   allgather   gather   scatter   alltoall
  reduce_scatterv  allgatherv  gatherv  scatterv  alltoallv (with shares of 1/3, 2/3 and all of an even one)

Between two ranks: pingpong (half a round trip), bandwidth (a window of messages one way) and bibandwidth (both ways).
nccl-tests' names work too, such as all_reduce_perf, and so do OSU's, such as osu_allreduce, osu_iallreduce,
osu_latency, osu_bw and osu_bibw. Such a name comes first.

  -b, --minbytes SIZE       first size (8)
  -e, --maxbytes SIZE       last size (32M, or the first if that is larger)
  -f, --stepfactor N        multiply the size by N (2)
  -i, --stepbytes SIZE      or add SIZE to it
  -n, --iters N             timed iterations (20)
  -w, --warmup_iters N      iterations before those (5)
  -m, --agg_iters N         calls in an iteration; times are for one call (1); or MIN:MAX for the sizes
  -d, --datatype TYPE|all   int8 ... int64, uint8 ... uint64, half, bfloat16, float, double, complex64, complex128,
                            float8_e4m3, float8_e5m2 (float)
  -o, --op OP|all           sum, prod, min, max, avg, bit_and, bit_or, bit_xor (sum)
  -r, --root RANK|all       of a collective that has one (0)
  -c, --check N             checked calls at each size; 0 for none (1)
  -a, --average 0|1|2|3     report rank 0's time, the mean, the least or the most (1)
      --full                add the least, mean and most of the ranks' times
      --overlap 0|1         time an async call beside a computation, and report how much of it that hides (0)
  -W, --window-size N       messages in flight, for bandwidth and bibandwidth (64)
  -z, --blocking 0|1        a barrier after each iteration, inside the timing (0)
  -R, --local_register 0|1  use buffers from the communicator's allocate (0)
  -T, --timeout TIME        for a late rank, such as 30 or 10min (RONDO_TIMEOUT)
  -J, --output_file FILE    write the results as JSON too
      --csv FILE            and as CSV
      --mode MODE           back-to-back: the mean, on shifting buffers (the default)
                            alone: each call after a barrier; the median and the 99th percentile
                            fresh: the same, with the input rewritten before each call and the output read after it
      --replay MODEL        an allreduce is of all gradients of resnet50 or gpt2, in place of the sizes
      --batch 0|1           those go in one batch (0)
      --transport NAME      shm, tcp, ucx, ofi, shm+tcp and so on (RONDO_TRANSPORT)
      --table FILE          where tune writes (rondo-tuning.txt); an earlier one becomes FILE.old
  -D, --device cpu|gpu      where the buffers lie; on a GPU, calls are enqueued on a stream (cpu)
  -t, --nthreads N          run N ranks as threads of this process, with no launcher (1)
  -h, --help
      --version

These flags of nccl-tests take only the values that change nothing:

  -g, --ngpus 1
  -p, --parallel_init 0|1
  -G, --cudagraph 0
  -C, --report_cputime 0
  -N, --run_cycles 1
  -y, --stream_null 0
  -S, --report_timestamps 0
  -M, --memory_report 0
  -u, --unalign 0
      --cta_policy 0        which is -x after a name that ends in _perf

After an OSU name the letters are OSU's, the flags above keep their long names and -J, and a size is one rank's share
of a gather, scatter, allgather or alltoall. -x and the first three long names also work after rondo-bench's own names.

  -m, --message-size [MIN:]MAX
  -i, --iterations N
  -x, --warmup N
  -f, --full
  -M, --mem-limit SIZE      leave out the sizes whose buffer would be larger
  -T, --type TYPE           mpi_char, mpi_int, mpi_float or all
  -t, --num-test-calls N    how often an overlapped computation tests the request (0)
  -d, --accelerator NAME    cuda or rocm, for buffers on a GPU
  -c, --validation          changes nothing, since results are checked anyway
  -b, --buffer-num single

The exit status is 1 after a wrong result or a failure, and 2 for bad options.
)";

timing parse_mode(const argument& arg) {
  for (const timing mode : {timing::back_to_back, timing::alone, timing::fresh})
    if (keyword(arg.value) == keyword(name_of(mode))) return mode;
  arg.reject("back-to-back, alone or fresh");
}

std::string parse_path(const argument& arg) {
  if (arg.value.empty()) arg.reject("a file name");
  return arg.value;
}

void declare_flags(cli::command_line& line, flags& f) {
  // In OSU's dialect these have only their long names, except for -J, which OSU does not use.
  const auto option = [&](std::string names, cli::command_line::handler on_value) {
    if (f.letters == dialect::osu && !names.starts_with("-J")) names.erase(0, names.find("--"));
    line.add_option(std::move(names), std::move(on_value));
  };
  option("-b,--minbytes", [&](const argument& a) { f.given_first_bytes = parse_size(a, 0); });
  option("-e,--maxbytes", [&](const argument& a) { f.given_last_bytes = parse_size(a, 0); });
  option("-f,--stepfactor", [&](const argument& a) { f.factor = static_cast<std::uint64_t>(a.number(1, 1 << 20)); });
  option("-i,--stepbytes", [&](const argument& a) { f.step_bytes = parse_size(a, 1); });
  option("-n,--iters", [&](const argument& a) { f.iterations = a.number(1); });
  option("-w,--warmup_iters", [&](const argument& a) { f.warm_ups = a.number(0); });
  option("-m,--agg_iters", [&](const argument& a) {
    if (a.value.find(':') != std::string::npos) return parse_size_range(f, a);
    f.calls_per_iteration = a.number(1);
    f.aggregates = true;
  });
  option("-d,--datatype", [&](const argument& a) { f.type = keyword(a.value); });
  option("-o,--op", [&](const argument& a) { f.op = keyword(a.value); });
  option("-r,--root",
         [&](const argument& a) { f.root = keyword(a.value) == "all" ? std::nullopt : std::optional{a.number(0)}; });
  option("-c,--check", [&](const argument& a) { f.checks = a.number(0); });
  option("-a,--average", [&](const argument& a) { f.average = static_cast<averaging>(a.number(0, 3)); });
  option("-z,--blocking", [&](const argument& a) { f.barrier_between = parse_bool(a); });
  option("-R,--local_register", [&](const argument& a) { f.allocated = parse_bool(a); });
  option("-T,--timeout", [&](const argument& a) { f.timeout = parse_time(a); });
  option("-J,--output_file", [&](const argument& a) { f.json_path = parse_path(a); });
  option("--csv", [&](const argument& a) { f.csv_path = parse_path(a); });
  option("--mode", [&](const argument& a) { f.mode = parse_mode(a); });
  option("--replay", [&](const argument& a) {
    f.replay = keyword(a.value);
    f.gradients = gradients_of(f.replay);
    if (f.gradients.empty()) a.reject("resnet50 or gpt2");
  });
  option("--batch", [&](const argument& a) { f.batched = parse_bool(a); });
  option("--overlap", [&](const argument& a) { f.overlaps = parse_bool(a); });
  option("--transport", [&](const argument& a) { f.transport = a.value; });
  option("--table", [&](const argument& a) { f.table_path = parse_path(a); });
  option("-D,--device", [&](const argument& a) {
    if (a.value == "0") return;  // nccl-tests' default --device_implementation
    f.on_gpu = keyword(a.value) == "gpu";
    if (!f.on_gpu && keyword(a.value) != "cpu") a.reject("cpu or gpu");
  });
  option("-t,--nthreads", [&](const argument& a) { f.threads = a.number(1, 1024); });
  declare_osu_flags(line, f);
  if (f.letters != dialect::osu) declare_nccl_tests_flags(line, f.letters);
}

bool is_same_file(const std::string& one, const std::string& other) {
  namespace fs = std::filesystem;
  return fs::weakly_canonical(fs::absolute(one)) == fs::weakly_canonical(fs::absolute(other));
}

void reject_conflicts(const cli::command_line& line, const flags& f) {
  const auto forbid = [&](const std::string& what, std::initializer_list<std::string_view> others) {
    for (const std::string_view other : others)
      if (other == "--agg_iters" ? f.aggregates : line.has(other))
        throw std::invalid_argument{what + " does not go with " + std::string{other}};
  };
  const std::string name{f.collective->name};
  const bool replays = line.has("--replay");
  if (f.tunes)
    forbid("tune", {"--warmup_iters", "--agg_iters", "--root", "--check", "--average", "--blocking", "--local_register",
                    "--output_file", "--device", "--csv", "--mode", "--replay", "--warmup", "--full", "--overlap"});
  else
    forbid(name, {"--table"});
  if (name != "allreduce") forbid(name, {"--replay"});
  if (f.must_check && f.checks == 0) throw std::invalid_argument{"--validation does not go with --check 0"};
  if (!f.has_window()) forbid(name, {"--window-size"});
  if (!f.overlaps) forbid("a blocking call", {"--num-test-calls"});
  if (f.has_osu_table())
    forbid(f.letters == dialect::osu ? "an OSU benchmark" : f.overlaps ? "--overlap" : name, {"--average", "--replay"});
  if (f.has_two_ranks() || f.overlaps) {
    const std::string test = f.has_two_ranks() ? name : "the overlap test";
    forbid(test, {"--mode", "--agg_iters", "--blocking"});
    if (f.has_two_ranks() && f.overlaps) throw std::invalid_argument{name + " has no overlap test"};
    if (f.on_gpu) throw std::invalid_argument{test + " runs only on host memory"};
  }
  if (replays)
    forbid("--replay", {"--minbytes", "--maxbytes", "--stepfactor", "--stepbytes", "--message-size"});
  else
    forbid("a sweep without --replay", {"--batch"});
  if (replays && (f.given_first_bytes || f.given_last_bytes))
    throw std::invalid_argument{"--replay does not go with -m MIN:MAX"};
  if (f.mode != timing::back_to_back) forbid(std::string{"--mode "} + name_of(f.mode), {"--agg_iters", "--blocking"});
  if ((f.tunes || replays) && (f.type == "all" || (f.tunes && f.op == "all")))
    throw std::invalid_argument{"tune and --replay take one type, and tune one operator"};
  if (line.has("--output_file") && line.has("--csv") && is_same_file(f.json_path, f.csv_path))
    throw std::invalid_argument{"-J and --csv name the same file"};
  if (line.has("--stepbytes") && line.has("--stepfactor") && f.factor != 1)
    throw std::invalid_argument{"give -f or -i, not both"};
}

// Sets the defaults that depend on the benchmark and on other flags.
void default_timing(const cli::command_line& line, flags& f) {
  const bool pingpong = f.collective->test == two_rank_test::pingpong;
  if (!line.has("--mode") && f.has_osu_table() && !f.has_two_ranks()) f.mode = timing::alone;
  if (!line.has("--warmup_iters") && !line.has("--warmup") && pingpong) f.warm_ups = 100;
  if (line.has("--iters") || line.has("--iterations")) return;
  if (f.tunes) f.iterations = 9;
  if (f.mode != timing::back_to_back) f.iterations = 200;
  if (pingpong) f.iterations = 1000;
}

void default_sizes(const cli::command_line& line, flags& f) {
  const bool osu = f.letters == dialect::osu;
  if (osu && !f.collective->reduces && !line.has("--datatype") && !line.has("--type")) f.type = "int8";
  const std::uint64_t element_size = choose_workloads(f).front().element_size;
  if (line.has("--replay")) {
    f.last_bytes = std::reduce(f.gradients.begin(), f.gradients.end()) * element_size;
    f.first_bytes = f.last_bytes;
    return;
  }
  if (f.tunes && !line.has("--stepfactor")) f.factor = 4;
  if (line.has("--stepbytes")) f.factor = 1;
  if (f.has_osu_table()) f.last_bytes = f.has_two_ranks() ? 4 << 20 : 1 << 20;
  if (osu) f.first_bytes = element_size;
  f.last_bytes = f.given_last_bytes.value_or(std::max(f.last_bytes, f.given_first_bytes.value_or(0)));
  f.first_bytes = f.given_first_bytes.value_or(std::min(f.last_bytes, f.first_bytes));
  if (f.first_bytes > f.last_bytes) throw std::invalid_argument{"the first size is larger than the last"};
  if (osu && f.first_bytes != 0) f.first_bytes = std::min(f.last_bytes, std::max(f.first_bytes, element_size));
  if (f.collective->id == collective::barrier) {
    f.first_bytes = 0;
    f.last_bytes = 0;
    f.checks = 0;
  }
}

}  // namespace

std::vector<std::uint64_t> flags::sizes() const {
  std::vector<std::uint64_t> all;
  for (std::uint64_t bytes = first_bytes; bytes <= last_bytes;
       bytes = factor == 1 ? bytes + step_bytes : std::max<std::uint64_t>(bytes * factor, 1)) {
    if (all.size() == 1'000'000) throw std::invalid_argument{"a sweep may have up to a million sizes; raise -i"};
    all.push_back(bytes);
  }
  return all;
}

void fit_to_ranks(flags& f, int ranks) {
  const collective_kind& kind = *f.collective;
  if (f.root >= ranks)
    throw std::invalid_argument{"-r takes a rank from 0 to " + std::to_string(ranks - 1) + ", or all"};
  if (f.has_two_ranks() && ranks != 2)
    throw std::invalid_argument{std::string{kind.name} + " needs 2 ranks, not " + std::to_string(ranks)};
  if (f.letters == dialect::osu && !kind.reduces && (kind.all_in || kind.all_out))
    f.shares_in_size = static_cast<std::uint64_t>(ranks);
  if (f.memory_limit) f.last_bytes = std::min(f.last_bytes, *f.memory_limit / f.shares_in_size);
  if (f.first_bytes > f.last_bytes) throw std::invalid_argument{"the first size needs more than -M allows"};
}

std::optional<flags> parse_flags(int argc, char** argv) {
  flags parsed;
  if (argc > 1) parsed.letters = dialect_of(argv[1]);
  cli::command_line line{"rondo-bench", rondo::version, usage};
  declare_flags(line, parsed);
  const std::optional<std::vector<std::string>> operands = line.parse(argc, argv);
  if (!operands) return std::nullopt;
  set_benchmark(parsed, operands->empty() ? "" : keyword(operands->front()));
  if (parsed.letters == dialect::osu) {
    set_osu_placement(parsed, *operands);
  } else {
    cli::limit_operands(*operands, 1);
  }
  default_timing(line, parsed);
  reject_conflicts(line, parsed);
  default_sizes(line, parsed);
  return parsed;
}

}  // namespace bench
