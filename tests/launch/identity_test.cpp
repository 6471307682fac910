// Jobs that can reach the same address or store stay apart, and the ranks of one job still find each other.
#include <unistd.h>

#include "launch/launcher_environment.hpp"
#include "support/file_store.hpp"
#include "support/hosts.hpp"
#include "support/reserved_port.hpp"

namespace test {
namespace {

// A rendezvous address, or a key-value store.
class shared_rendezvous {
 public:
  explicit shared_rendezvous(bool is_store) : is_store_{is_store} {}

  [[nodiscard]] rondo::job job(int rank, int size) const {
    return is_store_ ? store_.job(rank, size) : rondo::job::at(port_.address.to_string(), rank, size);
  }

 private:
  bool is_store_;
  reserved_port port_;
  file_store store_;
};

int sum_in(const rondo::job& job, int value) {
  return rondo::communicator{job, {.timeout = 20s, .log = "off"}}.allreduce(value);
}

// Processes 0 and 1 are the job. Process 2 belongs to another, and comes as rank 1 before the real one does.
// `set_up_process` gives each its environment or user.
std::vector<ending> join_with_foreign_rank(const shared_rendezvous& rendezvous,
                                           const std::function<void(int)>& set_up_process, std::string_view cause) {
  const shared<std::atomic<bool>> foreign_rank_done;
  return run_job(as::processes, 3, [&](const rondo::job& local) {
    set_up_process(local.rank());
    if (local.rank() == 1) wait_until([&] { return foreign_rank_done->load(); });
    if (local.rank() < 2) return expect(sum_in(rendezvous.job(local.rank(), 2), local.rank() + 1) == 3);
    try {
      sum_in(rendezvous.job(1, 2), 200);
    } catch (const rondo::error& problem) {
      *foreign_rank_done = true;
      return expect(mentions(problem, cause) && mentions(problem, "RONDO_JOB_NAME"), problem.what());
    }
    *foreign_rank_done = true;
    expect(false, "the foreign rank to be refused");
  });
}

void set_variables(const std::string& variables) {
  static std::optional<environment> given;
  given.emplace(variables);
}

std::string array_task(int task, int count) {
  return text("SLURM_JOB_ID=", 101 + task,
              " SLURM_ARRAY_JOB_ID=100 SLURM_ARRAY_TASK_MIN=1 SLURM_ARRAY_TASK_ID=", task + 1,
              " SLURM_ARRAY_TASK_COUNT=", count, " SLURM_JOB_NODELIST=n1 ");
}

std::string step_of_2(int step, int task) {
  return text("SLURM_JOB_ID=7 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_ID=", step, " SLURM_PROCID=", task);
}

}  // namespace

TEST_CASE("a rank of another scheduler job or attempt is refused, and the right job goes on", "[processes]") {
  const auto [ours, theirs, cause] = GENERATE(table<std::string, std::string, std::string>(
      {{"SLURM_JOB_ID=1", "SLURM_JOB_ID=2", "its Slurm job is 2, not 1"},
       {"SLURM_JOB_ID=1 SLURM_RESTART_COUNT=1", "SLURM_JOB_ID=1 SLURM_JOB_NODELIST=n1", "Slurm job 1 is 0, not 1"},
       {array_task(0, 50), array_task(1, 50), "its Slurm job is 102, not 101"},
       {array_task(0, 2) + "SLURM_CPUS_ON_NODE=2", array_task(1, 2) + "SLURM_CPUS_ON_NODE=2", "102, not 101"},
       {"PBS_JOBID=5[7].a PBS_ARRAY_INDEX=7", "PBS_JOBID=5[8].a PBS_ARRAY_INDEX=8", "its PBS job is 5[8], not 5[7]"},
       {"LSB_JOBID=5 LSB_JOBINDEX=0", "LSB_JOBID=6 LSB_JOBINDEX=0", "its LSF job is 6, not 5"},
       {"LSB_JOBID=5 LSB_JOBINDEX=3", "LSB_JOBID=5 LSB_JOBINDEX=4", "its LSF job is 5[4], not 5[3]"},
       {"LSB_JOBID=5 LSB_JOBINDEX=1 LSB_JOBINDEX_END=9", "LSB_JOBID=5 LSB_JOBINDEX=2 LSB_JOBINDEX_END=9",
        "5[2], not 5[1]"},
       {"JOB_ID=5 SGE_TASK_ID=1 SGE_TASK_LAST=9", "JOB_ID=5 SGE_TASK_ID=2 SGE_TASK_LAST=9", "5[2], not 5[1]"},
       {"JOB_ID=5 SGE_TASK_ID=undefined", "JOB_ID=6 SGE_TASK_ID=undefined", "its Grid Engine job is 6, not 5"},
       {"FLUX_JOB_ID=fA", "FLUX_JOB_ID=fB", "its Flux job is fB, not fA"},
       {"AWS_BATCH_JOB_ID=a#0 AWS_BATCH_JOB_ATTEMPT=2", "AWS_BATCH_JOB_ID=a#1 AWS_BATCH_JOB_ATTEMPT=1",
        "a is 1, not 2"},
       {"TRAINING_JOB_NAME=a", "TRAINING_JOB_NAME=b", "its SageMaker job is b, not a"},
       {"RONDO_JOB_NAME=a", "RONDO_JOB_NAME=b", R"(its job name is "b", not "a")"},
       {"RONDO_JOB_NAME=a", "", R"(its job name is unset, not "a")"}}));
  const std::array variables{ours, ours, theirs};
  require_all(join_with_foreign_rank(
      shared_rendezvous{false}, [&](int process) { set_variables(variables.at(static_cast<std::size_t>(process))); },
      cause));
}

TEST_CASE("two steps that are each a whole job stay apart, at an address and in a store", "[processes]") {
  const shared_rendezvous rendezvous{GENERATE(false, true)};
  require_all(join_with_foreign_rank(
      rendezvous, [](int process) { set_variables(step_of_2(process / 2, std::min(process, 1))); },
      "its Slurm step is 1, not 0"));
}

TEST_CASE("two users of one host stay apart", "[hosts]") {
  if (::geteuid() != 0) return;
  const variable secret{"RONDO_SECRET", "which both know"};
  const auto set_up_process = [](int process) { expect(::setuid(process < 2 ? 1001 : 1002) == 0); };
  require_all(join_with_foreign_rank(shared_rendezvous{false}, set_up_process, "is uid 1002, not uid 1001"));
}

TEST_CASE("a job may have another user on each host, and any users under a name", "[hosts]") {
  if (::geteuid() != 0) return;
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    for (const bool named : {false, true})
      expect_all(run_job(as::processes, 2, [&](const rondo::job& local) {
        hosts.join(named ? 0 : local.rank());
        expect(::setuid(static_cast<uid_t>(1001 + local.rank())) == 0);
        set_variables(named ? "RONDO_SECRET=s RONDO_JOB_NAME=ours" : "RONDO_SECRET=s");
        expect(sum_in(rondo::job::at("10.1.0.1:29400", local.rank(), 2), 1) == 2);
      }));
  });
}

TEST_CASE("ranks whose schedulers' variables rightly differ are one job", "[processes]") {
  const std::string components = " SLURM_JOB_ID_HET_GROUP_0=4 SLURM_JOB_ID_HET_GROUP_1=5";
  const std::vector<std::vector<std::string>> jobs{
      {"SLURM_JOB_ID=4" + components, "SLURM_JOB_ID=5" + components},
      {array_task(0, 2), array_task(1, 2)},
      {array_task(0, 2), array_task(0, 2), array_task(1, 2), array_task(1, 2)},
      {array_task(1, 2), array_task(1, 2)},
      {"", array_task(0, 2), array_task(1, 2)},
      {"SLURM_JOB_ID=1 SLURM_JOB_NODELIST=n1 SLURM_RESTART_COUNT=2", "SLURM_JOB_ID=1", ""},
      {"SLURM_JOB_ID=1 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0",
       "SLURM_JOB_ID=1 SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0"},
      {"PBS_JOBID=5.head", "PBS_JOBID=5.head.example.org"},
      {"PBS_JOBID=5[0].a PBS_ARRAY_INDEX=0", "PBS_JOBID=5[1].a PBS_ARRAY_INDEX=1"},
      {"LSB_JOBID=5 LSB_JOBINDEX=1", "LSB_JOBID=5 LSB_JOBINDEX=2"},
      {"FLUX_ENCLOSING_ID=fA FLUX_JOB_ID=fB", "FLUX_ENCLOSING_ID=fA FLUX_JOB_ID=fC"},
      {"AWS_BATCH_JOB_ID=a#0", "AWS_BATCH_JOB_ID=a#1"},
      {"JOB_ID=1", "JOB_ID=2"},
      {"SLURM_JOB_ID=1 RONDO_JOB_NAME=ours", "SLURM_JOB_ID=2 RONDO_JOB_NAME=ours"}};

  // The store is reused, so it holds the keys of all earlier jobs.
  const shared_rendezvous rendezvous{GENERATE(false, true)};
  for (const std::vector<std::string>& variables : jobs) {
    const auto size = static_cast<int>(variables.size());
    INFO(variables.back());
    require_all(run_job(as::processes, size, [&](const rondo::job& local) {
      set_variables(variables[static_cast<std::size_t>(local.rank())]);
      expect(sum_in(rendezvous.job(local.rank(), size), 1) == size);
    }));
  }
}

TEST_CASE("an array that is one job may also form smaller ones", "[processes]") {
  const shared_rendezvous whole{true};
  const shared_rendezvous pair{true};
  require_all(run_job(as::processes, 4, [&](const rondo::job& local) {
    set_variables(array_task(local.rank(), 4));
    expect(sum_in(whole.job(local.rank(), 4), 1) == 4);
    if (local.rank() >= 2) expect(sum_in(pair.job(local.rank() - 2, 2), 1) == 2);
  }));
}

TEST_CASE("two jobs use one store at the same time", "[processes]") {
  const shared_rendezvous rendezvous{true};
  require_all(run_job(as::processes, 6, [&](const rondo::job& local) {
    const int which = 1 + (local.rank() % 2);
    set_variables(text("SLURM_JOB_ID=", which));
    for (int again = 0; again < 5; ++again) expect(sum_in(rendezvous.job(local.rank() / 2, 3), which) == 3 * which);
  }));
}

TEST_CASE("two jobs do not mix through a rank 0 that sees no scheduler", "[processes]") {
  const shared_rendezvous rendezvous{GENERATE(false, true)};
  for (const ending& e : run_job(as::processes, 3, [&](const rondo::job& local) {
         set_variables(local.rank() == 0 ? "" : text("SLURM_JOB_ID=", local.rank()));
         const rondo::communicator world{rendezvous.job(local.rank(), 3), {.timeout = 1s, .log = "off"}};
       }))
    CHECK_THAT(e.message, says("belongs to another job: its Slurm job is") && says("RONDO_JOB_NAME"));
}

}  // namespace test
