#include "dialects.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

namespace bench {
namespace {

// Returns nullptr for an unknown name.
const collective_kind* find_kind(std::string_view name) {
  using alias = std::pair<std::string_view, std::string_view>;
  constexpr std::array<alias, 8> aliases{{{"all_reduce", "allreduce"},
                                          {"all_gather", "allgather"},
                                          {"bcast", "broadcast"},
                                          {"reduce_scatter_block", "reduce_scatter"},
                                          {"ping_pong", "pingpong"},
                                          {"latency", "pingpong"},
                                          {"bw", "bandwidth"},
                                          {"bibw", "bibandwidth"}}};
  for (const auto& [other, own] : aliases)
    if (name == other) name = own;
  for (const collective_kind& kind : collective_kinds)
    if (kind.name == name) return &kind;
  for (const collective_kind& kind : two_rank_kinds)
    if (kind.name == name) return &kind;
  return nullptr;
}

std::string parse_osu_type(const argument& arg) {
  const std::string name = keyword(arg.value);
  if (name == "mpi_char") return "int8";
  if (name == "mpi_int") return "int32";
  if (name == "mpi_float") return "float";
  if (name != "all") arg.reject("mpi_char, mpi_int, mpi_float or all");
  return "all";
}

void require_value(const argument& arg, const std::string& harmless, const std::string& reason) {
  if (keyword(arg.value) != harmless) arg.reject("only " + harmless + ", since rondo-bench " + reason);
}

}  // namespace

dialect dialect_of(std::string_view first_argument) {
  const std::string name = keyword(first_argument);
  if (name.starts_with("osu_")) return dialect::osu;
  return name.ends_with("_perf") && !name.starts_with('_') ? dialect::nccl_tests : dialect::own;
}

void set_benchmark(flags& f, const std::string& name) {
  f.tunes = name == "tune";
  std::string_view plain = f.tunes ? "allreduce" : std::string_view{name};
  const dialect named = dialect_of(name);
  if (named == dialect::osu) plain.remove_prefix(std::string_view{"osu_"}.size());
  if (named == dialect::nccl_tests) plain.remove_suffix(std::string_view{"_perf"}.size());
  f.collective = find_kind(plain);
  if (f.collective == nullptr && named == dialect::osu && plain.starts_with('i')) {  // as in osu_iallreduce
    f.collective = find_kind(plain.substr(1));
    f.overlaps = true;
  }
  if (f.collective == nullptr)
    throw std::invalid_argument{"name the collective, such as allreduce" +
                                (name.empty() ? "" : ", not \"" + name + "\"")};
  if (named != f.letters) throw std::invalid_argument{"put " + name + " first, since it says what the flags mean"};
}

void parse_size_range(flags& f, const argument& arg) {
  const std::size_t colon = arg.value.find(':');
  const std::string first = colon == std::string::npos ? "" : arg.value.substr(0, colon);
  const std::string last = colon == std::string::npos ? arg.value : arg.value.substr(colon + 1);
  if (first.empty() && last.empty()) arg.reject("sizes such as 8:1M");
  if (!first.empty()) f.given_first_bytes = parse_size({arg.flag, first}, 0);
  if (!last.empty()) f.given_last_bytes = parse_size({arg.flag, last}, 0);
}

void declare_nccl_tests_flags(cli::command_line& line, dialect letters) {
  const auto fixed = [&](const char* names, const char* harmless, const char* reason) {
    line.add_option(names, [=](const argument& a) { require_value(a, harmless, reason); });
  };
  fixed("-g,--ngpus", "1", "gives each rank one device (start more ranks, or use -t)");
  fixed("-G,--cudagraph", "0", "captures no graphs");
  fixed("-C,--report_cputime", "0", "reports only the elapsed time");
  fixed("-N,--run_cycles", "1", "runs each sweep once");
  fixed("-y,--stream_null", "0", "makes a stream of its own");
  fixed("-S,--report_timestamps", "0", "prints no timestamps");
  fixed("-M,--memory_report", "0", "does not report its memory");
  fixed("-u,--unalign", "0", "aligns its buffers");
  fixed(letters == dialect::nccl_tests ? "-x,--cta_policy" : "--cta_policy", "0", "has no such policies");
  line.add_option("-p,--parallel_init", [](const argument& a) { std::ignore = parse_bool(a); });
}

void declare_osu_flags(cli::command_line& line, flags& f) {
  const bool osu = f.letters == dialect::osu;
  line.add_option(osu ? "-m,--message-size" : "--message-size", [&](const argument& a) { parse_size_range(f, a); });
  line.add_option(osu ? "-i,--iterations" : "--iterations", [&](const argument& a) { f.iterations = a.number(1); });
  line.add_option(f.letters == dialect::nccl_tests ? "--warmup" : "-x,--warmup",
                  [&](const argument& a) { f.warm_ups = a.number(0); });
  line.add_switch(osu ? "-f,--full" : "--full", f.full);
  // Both directions' messages must fit in the 16,384 that may be pending.
  line.add_option("-W,--window-size", [&](const argument& a) { f.window = a.number(1, 8192); });
  if (!osu) return;
  line.add_option("-M,--mem-limit", [&](const argument& a) { f.memory_limit = parse_size(a, 1); });
  line.add_option("-T,--type", [&](const argument& a) { f.type = parse_osu_type(a); });
  line.add_option("-d,--accelerator", [&](const argument& a) {
    if (keyword(a.value) != "cuda" && keyword(a.value) != "rocm") a.reject("cuda or rocm");
    f.on_gpu = true;
  });
  line.add_switch("-c,--validation", f.must_check);
  line.add_option("-b,--buffer-num", [](const argument& a) { require_value(a, "single", "reuses one buffer"); });
  line.add_option("-t,--num-test-calls", [&](const argument& a) { f.test_calls = a.number(0, 1'000'000); });
}

void set_osu_placement(flags& f, const std::vector<std::string>& operands) {
  if (operands.size() == 1) return;
  const std::string places = operands.size() == 3 ? keyword(operands[1]) + ' ' + keyword(operands[2]) : "";
  if (places != "h h" && places != "d d") throw std::invalid_argument{"the buffers' places may be H H or D D"};
  f.on_gpu = places == "d d";
}

}  // namespace bench
