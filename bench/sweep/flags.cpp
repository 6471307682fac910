#include "flags.hpp"

#include <getopt.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <rondo/core/version.hpp>
#include <stdexcept>

#include "../arguments.hpp"

namespace bench {
namespace {

constexpr const char* usage = R"(usage: [launcher] rondo-bench COLLECTIVE [options]

Times calls back to back on shifting buffers, and checks their results. A size is that of the larger buffer, and may
end in K, M or G. The collectives:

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
  -d, --datatype TYPE|all   int8 ... int64, uint8 ... uint64, half, bfloat16, float, double, complex64, complex128 (float)
  -o, --op OP|all           sum, prod, min, max, avg, bit_and, bit_or, bit_xor (sum)
  -r, --root RANK|all       of a collective that has one (0)
  -c, --check N             checked calls at each size; 0 for none (1)
  -a, --average 0|1|2|3     report rank 0's time, the mean, the least or the most (1)
  -z, --blocking 0|1        a barrier after each iteration, inside the timing (0)
  -R, --local_register 0|1  use buffers from the communicator's allocate (0)
  -T, --timeout SECONDS     for a late rank (RONDO_TIMEOUT)
  -J, --output_file FILE    write the results as JSON too
  -D, --device cpu|gpu      where the buffers lie; on a GPU, calls are enqueued on a stream (cpu)
  -t, --nthreads N          run N ranks as threads of this process, with no launcher (1)
  -g, --ngpus 1             one set of buffers for each rank
  -h, --help
      --version

The exit status is 1 after a wrong result or a failure, and 2 for bad options.
)";

constexpr std::array<option, 22> options{
    {{"minbytes", required_argument, nullptr, 'b'},   {"maxbytes", required_argument, nullptr, 'e'},
     {"stepfactor", required_argument, nullptr, 'f'}, {"stepbytes", required_argument, nullptr, 'i'},
     {"iters", required_argument, nullptr, 'n'},      {"warmup_iters", required_argument, nullptr, 'w'},
     {"agg_iters", required_argument, nullptr, 'm'},  {"datatype", required_argument, nullptr, 'd'},
     {"op", required_argument, nullptr, 'o'},         {"root", required_argument, nullptr, 'r'},
     {"check", required_argument, nullptr, 'c'},      {"average", required_argument, nullptr, 'a'},
     {"blocking", required_argument, nullptr, 'z'},   {"local_register", required_argument, nullptr, 'R'},
     {"timeout", required_argument, nullptr, 'T'},    {"output_file", required_argument, nullptr, 'J'},
     {"device", required_argument, nullptr, 'D'},     {"ngpus", required_argument, nullptr, 'g'},
     {"nthreads", required_argument, nullptr, 't'},   {"help", no_argument, nullptr, 'h'},
     {"version", no_argument, nullptr, 'V'},          {}}};

struct parser {
  flags chosen;
  bool has_first = false, has_last = false, has_factor = false, has_step = false;

  void take(int flag, const std::string& value) {
    const argument a{{'-', static_cast<char>(flag)}, value};
    has_first |= flag == 'b';
    has_last |= flag == 'e';
    has_factor |= flag == 'f';
    has_step |= flag == 'i';
    switch (flag) {
      case 'b': chosen.first_bytes = a.size(0); break;
      case 'e': chosen.last_bytes = a.size(0); break;
      case 'f': chosen.factor = static_cast<std::uint64_t>(a.number(1, 1 << 20)); break;
      case 'i': chosen.step_bytes = a.size(1); break;
      case 'n': chosen.iterations = a.number(1); break;
      case 'w': chosen.warm_ups = a.number(0); break;
      case 'm': chosen.calls_per_iteration = a.number(1); break;
      case 'd': chosen.type = argument::keyword(a.value); break;
      case 'o': chosen.op = argument::keyword(a.value); break;
      case 'r': chosen.root = argument::keyword(a.value) == "all" ? std::nullopt : std::optional{a.number(0)}; break;
      case 'c': chosen.checks = a.number(0); break;
      case 'a': chosen.average = static_cast<averaging>(a.number(0, 3)); break;
      case 'z': chosen.barrier_between = a.number(0, 1) != 0; break;
      case 'R': chosen.allocated = a.number(0, 1) != 0; break;
      case 'T': chosen.timeout_seconds = a.number(0); break;
      case 'J': chosen.json_path = a.value.empty() ? (a.refuse("a file name"), "") : a.value; break;
      case 'D':
        chosen.on_gpu = argument::keyword(a.value) == "gpu";
        if (!chosen.on_gpu && argument::keyword(a.value) != "cpu") a.refuse("cpu or gpu");
        break;
      case 't': chosen.threads = a.number(1, 1024); break;
      default: static_cast<void>(a.number(1, 1));
    }
  }

  flags finish() {
    if (has_step && has_factor && chosen.factor != 1) throw std::invalid_argument{"give -f or -i, not both"};
    if (has_step) chosen.factor = 1;
    if (!has_last) chosen.last_bytes = std::max(chosen.last_bytes, chosen.first_bytes);
    if (!has_first) chosen.first_bytes = std::min(chosen.last_bytes, chosen.first_bytes);
    if (chosen.first_bytes > chosen.last_bytes)
      throw std::invalid_argument{"the first size (-b) is larger than the last (-e)"};
    if (chosen.collective->id == collective::barrier) chosen.first_bytes = chosen.last_bytes = 0;
    if (chosen.collective->id == collective::barrier) chosen.checks = 0;
    return chosen;
  }
};

}  // namespace

std::optional<flags> parse_flags(int argc, char** argv) {
  parser state;
  std::string collective;
  const char* const letters = "-:b:e:f:i:n:w:m:d:o:r:c:a:z:R:T:J:D:g:t:h";
  for (int at = optind, flag = 0; (flag = ::getopt_long(argc, argv, letters, options.data(), nullptr)) != -1;
       at = optind) {
    const std::string word = argv[at];
    switch (flag) {
      case 'h': std::fputs(usage, stdout); return std::nullopt;
      case 'V': std::printf("rondo-bench %s\n", std::string{rondo::version}.c_str()); return std::nullopt;
      case ':': throw std::invalid_argument{word + " needs a value"};
      case '?': throw std::invalid_argument{"unknown option " + word};
      case 1:
        if (!collective.empty()) throw std::invalid_argument{"unexpected argument \"" + word + "\""};
        collective = argument::keyword(word);
        break;
      default: state.take(flag, optarg);
    }
  }
  const auto* const named = std::ranges::find(collective_kinds, collective, &collective_kind::name);
  if (named == collective_kinds.end())
    throw std::invalid_argument{"name the collective, such as allreduce" +
                                (collective.empty() ? "" : ", not \"" + collective + "\"")};
  state.chosen.collective = named;
  return state.finish();
}

}  // namespace bench
