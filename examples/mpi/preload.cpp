// The library that is preloaded: LD_PRELOAD=librondo-mpi.so. It only forwards calls, and needs nothing but libc, so a
// site can preload it into every process. In MPI_Init it loads the core library, if that fits the program's MPI.
//
//   the program ---> MPI_X ---> a profiler's MPI_X, if one follows ---> PMPI_X ---> the core ---> MPI's own PMPI_X
//   Fortran's bindings, and a profiler that comes first ----------------^
//
// Every argument of MPI's is an integer or a pointer, and takes one register or stack slot. So forwarding them as words
// works for any MPI, whatever its handles are.
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "functions.hpp"
#include "switches.hpp"

namespace {

using rondo_mpi::function;
using rondo_mpi::function_table;

function_table of_mpi;    // MPI's own
function_table for_pmpi;  // where PMPI_X goes
function_table of_tool;   // a profiler's MPI_X, or null
bool are_found = false;
bool has_seen_init = false, has_seen_real_init = false;  // NOLINT(readability-isolate-declaration)
void* core = nullptr;

const char* file_of(const void* symbol) {
  Dl_info where{};
  return symbol != nullptr && ::dladdr(symbol, &where) != 0 ? where.dli_fname : "";
}

// The loaded library that defines `name`. It may be outside the global scope, as under Python.
void* find_library(const char* name) {
  for (const link_map* each = _r_debug.r_map; each != nullptr; each = each->l_next) {
    void* const object = ::dlopen(*each->l_name != '\0' ? each->l_name : nullptr, RTLD_LAZY | RTLD_NOLOAD);
    if (object == nullptr) continue;
    const void* const symbol = ::dlsym(object, name);
    ::dlclose(object);
    if (symbol != nullptr) return ::dlopen(file_of(symbol), RTLD_LAZY | RTLD_NOLOAD);
  }
  return nullptr;
}

// A stand-in for MPI, such as a serial build's, has no PMPI names.
void find_functions() {
  void* library = find_library("PMPI_Comm_rank");
  if (library == nullptr) library = find_library("MPI_Comm_rank");
  for (std::size_t i = 0; i < of_mpi.size(); ++i) {
    const char* const profiled = rondo_mpi::function_names[i];
    const char* const plain = profiled + 1;
    void* const in_library = library != nullptr ? ::dlsym(library, plain) : nullptr;
    void* const next = ::dlsym(RTLD_NEXT, plain);
    of_tool[i] = next != in_library ? next : nullptr;
    of_mpi[i] = ::dlsym(RTLD_NEXT, profiled);
    if (of_mpi[i] == nullptr && library != nullptr) of_mpi[i] = ::dlsym(library, profiled);
    if (of_mpi[i] == nullptr) of_mpi[i] = in_library;
    for_pmpi[i] = of_mpi[i];
  }
  __atomic_store_n(&are_found, true, __ATOMIC_RELEASE);
}

[[gnu::cold, gnu::noinline]] void* find_function(std::size_t index, bool as_pmpi) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (!__atomic_load_n(&are_found, __ATOMIC_ACQUIRE)) ::pthread_once(&once, find_functions);
  void* const found = !as_pmpi && of_tool[index] != nullptr ? of_tool[index] : for_pmpi[index];
  if (found != nullptr) return found;
  std::fprintf(stderr, "rondo: %s was called, but the program has loaded no MPI with that function\n",
               rondo_mpi::function_names[index] + 1);
  return nullptr;
}

template <class... Words>
[[gnu::always_inline]] inline int forward(function which, bool as_pmpi, Words... words) {
  const auto index = static_cast<std::size_t>(which);
  if (which <= function::Init_thread && !has_seen_real_init) find_functions();  // MPI may have come since a stand-in
  void* target = nullptr;
  if (__atomic_load_n(&are_found, __ATOMIC_ACQUIRE))
    target = !as_pmpi && of_tool[index] != nullptr ? of_tool[index] : for_pmpi[index];
  if (target == nullptr) target = find_function(index, as_pmpi);
  return target != nullptr ? reinterpret_cast<int (*)(Words...)>(target)(words...) : MPI_ERR_OTHER;
}

// MPI cannot be asked for the rank without knowing its handles. In doubt every process speaks.
bool speaks_for_job() {
  for (const char* const name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"})
    if (const char* const rank = std::getenv(name)) return std::strcmp(rank, "0") == 0;
  return true;
}

// The core names symbols that only its own kind of MPI has, so the dynamic linker finds out whether it fits.
void load_core() {
  void* const library = find_library("PMPI_Comm_rank");
  const char* const mpi = library != nullptr ? file_of(::dlsym(library, "PMPI_Comm_rank")) : nullptr;
  if (mpi == nullptr) {
    if (rondo_mpi::is_switched_on("RONDO_MPI_REPORT"))
      std::fputs("rondo: the MPI interposer is idle: the program's MPI has no profiling interface\n", stderr);
    return;
  }
  has_seen_real_init = true;
  ::dlopen(mpi, RTLD_LAZY | RTLD_NOLOAD | RTLD_GLOBAL);

  std::array<char, PATH_MAX> own{};
  std::array<char, PATH_MAX + sizeof CORE_LIBRARY> path{};
  if (::realpath(file_of(&are_found), own.data()) != nullptr) *std::strrchr(own.data(), '/') = '\0';
  std::snprintf(path.data(), path.size(), "%s/" CORE_LIBRARY, own.data());
  core = ::dlopen(path.data(), RTLD_NOW);
  if (core != nullptr) {
    reinterpret_cast<decltype(&rondo_mpi_start)>(::dlsym(core, "rondo_mpi_start"))(of_mpi, for_pmpi);
  } else if (const char* const problem = ::dlerror(); speaks_for_job()) {
    if (std::strstr(problem, "undefined symbol") != nullptr) {
      std::fprintf(stderr,
                   "rondo: warning: the MPI interposer is idle: it was built for another MPI than %s (%s)\n"
                   "Build it with that MPI's compiler, as -DMPI_CXX_COMPILER=mpicxx.\n",
                   mpi, problem);
    } else {
      std::fprintf(stderr, "rondo: warning: the MPI interposer is idle: %s\n", problem);
    }
  }
}

// A profiler's MPI_Init may call PMPI_Init here or in MPI, so both of this library's forms end with these.
int after_init(int code) {
  has_seen_init = true;
  if (code == 0 && !has_seen_real_init) load_core();
  return code;
}

int after_finalize(int code) {
  if (void* const loaded = std::exchange(core, nullptr))
    reinterpret_cast<decltype(&rondo_mpi_finish)>(::dlsym(loaded, "rondo_mpi_finish"))();
  return code;
}

// The launcher, shells and the program's children load this library too, so only a report mentions those.
[[gnu::destructor]] void say_if_idle() {
  if (has_seen_init) return;
  int started = 0;
  if (void* const ask = ::dlsym(RTLD_DEFAULT, "PMPI_Initialized")) reinterpret_cast<int (*)(int*)>(ask)(&started);
  if (started != 0 && speaks_for_job()) {
    std::fprintf(stderr,
                 "rondo: warning: the MPI interposer was idle in %s: MPI was started without it. Is MPI linked "
                 "statically, or does a library before it in LD_PRELOAD call MPI directly?\n",
                 program_invocation_short_name);
  } else if (rondo_mpi::is_switched_on("RONDO_MPI_REPORT") && speaks_for_job()) {
    std::fprintf(stderr, "rondo: the MPI interposer was idle in %s, where it saw no MPI_Init\n",
                 program_invocation_short_name);
  }
}

using word = std::uintptr_t;

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, misc-use-internal-linkage)
// clang-format off
#define RONDO_WORDS_0(type)
#define RONDO_WORDS_1(type) type a
#define RONDO_WORDS_2(type) RONDO_WORDS_1(type), type b
#define RONDO_WORDS_3(type) RONDO_WORDS_2(type), type c
#define RONDO_WORDS_4(type) RONDO_WORDS_3(type), type d
#define RONDO_WORDS_5(type) RONDO_WORDS_4(type), type e
#define RONDO_WORDS_6(type) RONDO_WORDS_5(type), type f
#define RONDO_WORDS_7(type) RONDO_WORDS_6(type), type g
#define RONDO_WORDS_8(type) RONDO_WORDS_7(type), type h
#define RONDO_WORDS_9(type) RONDO_WORDS_8(type), type i
#define RONDO_WORDS_10(type) RONDO_WORDS_9(type), type j
#define RONDO_COMMA_BEFORE(...) __VA_OPT__(,) __VA_ARGS__

// mpi.h declares these names with MPI's own types, so they are given to the linker directly.
#define RONDO_EXPORT(prefix, as_pmpi, name, count, then)                                                               \
  extern "C" int forward_##prefix##name(RONDO_WORDS_##count(word)) __asm__(#prefix #name);                             \
  int forward_##prefix##name(RONDO_WORDS_##count(word)) {                                                              \
    return then(forward(function::name, as_pmpi RONDO_COMMA_BEFORE(RONDO_WORDS_##count())));                           \
  }
#define RONDO_EXPORT_BOTH(name, count, then)                                                                           \
  RONDO_EXPORT(MPI_, false, name, count, then) RONDO_EXPORT(PMPI_, true, name, count, then)
#define RONDO_FORWARD(name, count) RONDO_EXPORT_BOTH(name, count, )

RONDO_EXPORT_BOTH(Init, 2, after_init)
RONDO_EXPORT_BOTH(Init_thread, 4, after_init)
RONDO_EXPORT_BOTH(Finalize, 0, after_finalize)
RONDO_FORWARDED_FUNCTIONS(RONDO_FORWARD)
// clang-format on
// NOLINTEND(bugprone-macro-parentheses, misc-use-internal-linkage)
