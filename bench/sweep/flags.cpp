#include "flags.hpp"

#include <sys/sysinfo.h>

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <rondo/core/version.hpp>
#include <stdexcept>

#include "../arguments.hpp"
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

  -b, --minbytes SIZE       first size (8)
  -e, --maxbytes SIZE       last size (32M, or the first if that is larger)
  -f, --stepfactor N        multiply the size by N (2)
  -i, --stepbytes SIZE      or add SIZE to it
  -n, --iters N             timed iterations (20)
  -w, --warmup_iters N      iterations before those (5)
  -m, --agg_iters N         calls in an iteration; times are for one call (1)
  -d, --datatype TYPE|all   int8 ... int64, uint8 ... uint64, half, bfloat16, float, double, complex64, complex128,
                            float8_e4m3, float8_e5m2 (float)
  -o, --op OP|all           sum, prod, min, max, avg, bit_and, bit_or, bit_xor (sum)
  -r, --root RANK|all       of a collective that has one (0)
  -c, --check N             checked calls at each size; 0 for none (1)
  -a, --average 0|1|2|3     report rank 0's time, the mean, the least or the most (1)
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
  -g, --ngpus 1             one set of buffers for each rank
  -h, --help
      --version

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
  line.add_option("-b,--minbytes", [&](const argument& a) { f.first_bytes = parse_size(a, 0); });
  line.add_option("-e,--maxbytes", [&](const argument& a) { f.last_bytes = parse_size(a, 0); });
  line.add_option("-f,--stepfactor",
                  [&](const argument& a) { f.factor = static_cast<std::uint64_t>(a.number(1, 1 << 20)); });
  line.add_option("-i,--stepbytes", [&](const argument& a) { f.step_bytes = parse_size(a, 1); });
  line.add_option("-n,--iters", [&](const argument& a) { f.iterations = a.number(1); });
  line.add_option("-w,--warmup_iters", [&](const argument& a) { f.warm_ups = a.number(0); });
  line.add_option("-m,--agg_iters", [&](const argument& a) { f.calls_per_iteration = a.number(1); });
  line.add_option("-d,--datatype", [&](const argument& a) { f.type = keyword(a.value); });
  line.add_option("-o,--op", [&](const argument& a) { f.op = keyword(a.value); });
  line.add_option("-r,--root", [&](const argument& a) {
    f.root = keyword(a.value) == "all" ? std::nullopt : std::optional{a.number(0)};
  });
  line.add_option("-c,--check", [&](const argument& a) { f.checks = a.number(0); });
  line.add_option("-a,--average", [&](const argument& a) { f.average = static_cast<averaging>(a.number(0, 3)); });
  line.add_option("-z,--blocking", [&](const argument& a) { f.barrier_between = parse_bool(a); });
  line.add_option("-R,--local_register", [&](const argument& a) { f.allocated = parse_bool(a); });
  line.add_option("-T,--timeout", [&](const argument& a) { f.timeout = parse_time(a); });
  line.add_option("-J,--output_file", [&](const argument& a) { f.json_path = parse_path(a); });
  line.add_option("--csv", [&](const argument& a) { f.csv_path = parse_path(a); });
  line.add_option("--mode", [&](const argument& a) { f.mode = parse_mode(a); });
  line.add_option("--replay", [&](const argument& a) {
    f.replay = keyword(a.value);
    f.gradients = gradients_of(f.replay);
    if (f.gradients.empty()) a.reject("resnet50 or gpt2");
  });
  line.add_option("--batch", [&](const argument& a) { f.batched = parse_bool(a); });
  line.add_option("--transport", [&](const argument& a) { f.transport = a.value; });
  line.add_option("--table", [&](const argument& a) { f.table_path = parse_path(a); });
  line.add_option("-D,--device", [&](const argument& a) {
    f.on_gpu = keyword(a.value) == "gpu";
    if (!f.on_gpu && keyword(a.value) != "cpu") a.reject("cpu or gpu");
  });
  line.add_option("-t,--nthreads", [&](const argument& a) { f.threads = a.number(1, 1024); });
  line.add_option("-g,--ngpus", [](const argument& a) { static_cast<void>(a.number(1, 1)); });
}

void set_collective(flags& f, std::string name) {
  f.tunes = name == "tune";
  if (f.tunes) name = "allreduce";
  if (name == "all_reduce" || name == "all_gather") name.erase(3, 1);  // as nccl-tests spells them
  f.collective = std::ranges::find(collective_kinds, name, &collective_kind::name);
  if (f.collective == collective_kinds.end())
    throw std::invalid_argument{"name the collective, such as allreduce" +
                                (name.empty() ? "" : ", not \"" + name + "\"")};
}

bool is_same_file(const std::string& one, const std::string& other) {
  namespace fs = std::filesystem;
  return fs::weakly_canonical(fs::absolute(one)) == fs::weakly_canonical(fs::absolute(other));
}

void reject_conflicts(const cli::command_line& line, const flags& f) {
  const auto forbid = [&](const std::string& what, std::initializer_list<const char*> others) {
    for (const char* other : others)
      if (line.has(other)) throw std::invalid_argument{what + " does not go with " + other};
  };
  const std::string name{f.collective->name};
  const bool replays = line.has("--replay");
  if (f.tunes)
    forbid("tune", {"--warmup_iters", "--agg_iters", "--root", "--check", "--average", "--blocking", "--local_register",
                    "--output_file", "--device", "--csv", "--mode", "--replay"});
  else
    forbid(name, {"--table"});
  if (name != "allreduce") forbid(name, {"--replay"});
  if (replays)
    forbid("--replay", {"--minbytes", "--maxbytes", "--stepfactor", "--stepbytes"});
  else
    forbid("a sweep without --replay", {"--batch"});
  if (f.mode != timing::back_to_back) forbid(std::string{"--mode "} + name_of(f.mode), {"--agg_iters", "--blocking"});
  if ((f.tunes || replays) && (f.type == "all" || (f.tunes && f.op == "all")))
    throw std::invalid_argument{"tune and --replay take one type, and tune one operator"};
  if (line.has("--output_file") && line.has("--csv") && is_same_file(f.json_path, f.csv_path))
    throw std::invalid_argument{"-J and --csv name the same file"};
  if (line.has("--stepbytes") && line.has("--stepfactor") && f.factor != 1)
    throw std::invalid_argument{"give -f or -i, not both"};
}

// Sets the defaults that depend on other flags.
void apply_defaults(const cli::command_line& line, flags& f) {
  if (!line.has("--iters") && f.tunes) f.iterations = 9;
  if (!line.has("--iters") && f.mode != timing::back_to_back) f.iterations = 200;
  if (line.has("--replay")) {
    f.last_bytes = std::reduce(f.gradients.begin(), f.gradients.end()) * choose_workloads(f).front().element_size;
    f.first_bytes = f.last_bytes;
    return;
  }
  if (f.tunes && !line.has("--stepfactor")) f.factor = 4;
  if (line.has("--stepbytes")) f.factor = 1;
  if (!line.has("--maxbytes")) f.last_bytes = std::max(f.last_bytes, f.first_bytes);
  if (!line.has("--minbytes")) f.first_bytes = std::min(f.last_bytes, f.first_bytes);
  if (f.first_bytes > f.last_bytes) throw std::invalid_argument{"the first size (-b) is larger than the last (-e)"};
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

void require_memory(std::uint64_t bytes, int ranks) {
  struct sysinfo host{};
  const std::uint64_t needed = bytes * static_cast<std::uint64_t>(ranks);
  if (::sysinfo(&host) == 0 && needed > std::uint64_t{host.totalram} * host.mem_unit)
    throw std::invalid_argument{"the last size (-e) needs " + std::to_string(needed >> 20) +
                                " MiB on this host, which has less"};
}

std::optional<flags> parse_flags(int argc, char** argv) {
  flags parsed;
  cli::command_line line{"rondo-bench", rondo::version, usage};
  declare_flags(line, parsed);
  const std::optional<std::vector<std::string>> operands = line.parse(argc, argv);
  if (!operands) return std::nullopt;
  cli::limit_operands(*operands, 1);
  set_collective(parsed, operands->empty() ? "" : keyword(operands->front()));
  reject_conflicts(line, parsed);
  apply_defaults(line, parsed);
  return parsed;
}

}  // namespace bench
