// What job::detect makes of an environment. tests/launchers runs the launchers themselves.
#include <list>

#include "support/ranks.hpp"

namespace test {
namespace {

// Sets each NAME=value of `words`.
class environment {
 public:
  explicit environment(const std::string& words) {
    for (const std::string_view word : rondo::detail::split(words, ' ')) {
      if (word.empty()) continue;
      const std::string& name = names_.emplace_back(word.substr(0, word.find('=')));
      set_.emplace_back(name.c_str(), std::string{word.substr(name.size() + 1)});
    }
  }

 private:
  std::list<std::string> names_;
  std::list<variable> set_;
};

// "rank/size launcher", with a dot after the size for a job known to be on one host.
std::string detected(const std::string& variables) {
  const environment given{variables};
  const rondo::job job = rondo::job::detect();
  const rondo::detail::job_description& found = rondo::detail::job_access::describe(job);
  return text(job.rank(), "/", job.size(), found.one_host ? ". " : " ", found.launcher);
}

const std::string allocation = "SLURM_JOB_ID=2 SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_JOB_NODELIST=n[1-2] ";
const std::string srun_step = allocation +
                              "SLURM_STEP_ID=0 SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=5 SLURM_STEP_NODELIST=n[1-2] "
                              "SLURM_STEP_TASKS_PER_NODE=4,1 SLURM_NODEID=0 SLURM_LOCALID=3 ";
const std::string torch_rank = "RANK=1 WORLD_SIZE=2 MASTER_ADDR=fd00::1 MASTER_PORT=29500 ";
const std::string horovod_rank =
    "HOROVOD_RANK=2 HOROVOD_SIZE=3 HOROVOD_GLOO_RENDEZVOUS_ADDR=h HOROVOD_GLOO_RENDEZVOUS_PORT=80 ";
const std::string indexed_pod = "JOB_COMPLETION_INDEX=2 RONDO_SIZE=3 RONDO_RENDEZVOUS=rondo-0.rondo:29400 ";
const std::string fedml_node = "FEDML_NUM_NODES=3 FEDML_NODE_0_ADDR=10.0.0.1 FEDML_NODE_0_PORT=40000 ";

}  // namespace

TEST_CASE("each launcher's variables give the rank and size") {
  CHECK(detected(srun_step) == "3/5 srun, step 2.0");
  CHECK(detected(srun_step + "SLURM_STEP_TASKS_PER_NODE=5") == "3/5. srun, step 2.0");
  CHECK(detected(torch_rank) == "1/2 RANK and WORLD_SIZE at [fd00::1]:29500");
  CHECK(detected(torch_rank + "TORCHELASTIC_RUN_ID=none TORCHELASTIC_USE_AGENT_STORE=True LOCAL_WORLD_SIZE=2") ==
        "1/2. torchrun, through its agent's store at [fd00::1]:29500");
  CHECK(detected("RANK=0 WORLD_SIZE=1") == "0/1. RANK and WORLD_SIZE");
  CHECK(detected(horovod_rank) == "2/3 horovodrun, through its server at h:80");
  CHECK(detected(indexed_pod) == "2/3 Kubernetes Indexed Job at rondo-0.rondo:29400");
  CHECK(detected(fedml_node + "FEDML_CLIENT_RANK=1") == "0/3 FedML at 10.0.0.1:40000");
  CHECK(detected(fedml_node + "FEDML_CLIENT_RANK=0") == "2/3 FedML at 10.0.0.1:40000");
  CHECK(detected(
            R"(TF_CONFIG={"cluster":{"worker":["localhost:1","localhost:2"]},"task":{"type":"worker","index":1}})") ==
        "1/2. TF_CONFIG at localhost:1");
}

TEST_CASE("an allocation's shell or script is a job of one") {
  CHECK(detected(allocation + "MASTER_ADDR=n1 MASTER_PORT=29500") == "0/1. none");
  CHECK(detected(allocation + "SLURM_STEP_ID=4294967290") == "0/1. none");
}

TEST_CASE("the innermost launcher wins and gives all the values, unless RONDO_LAUNCHER names another") {
  CHECK_THAT(detected(srun_step + "PMI_RANK=3 PMI_SIZE=5 PMI_FD=999 " + torch_rank), says("1/2 RANK"));
  CHECK_THAT(detected(srun_step + horovod_rank), says("2/3 horovodrun"));
  CHECK_THAT(detected(indexed_pod + torch_rank), says("1/2 RANK"));
  CHECK_THAT(detected(srun_step + "WORLD_SIZE=64 MASTER_ADDR=n1"), says("3/5 srun"));
  CHECK_THAT(detected(srun_step + "PMI_RANK=0 PMI_SIZE=1 PMI_JOBID=1.0"), says("3/5 srun, step"));
  CHECK_THAT(detected(srun_step + "PMIX_RANK=3 PMIX_NAMESPACE=slurm.pmix.2.7"), says("3/5 srun, step"));
  CHECK_THAT(detected(srun_step + "PMI_RANK=3 PMI_SIZE=5"), says("3/5 srun, step"));
  CHECK_THAT(detected(srun_step + torch_rank + "RONDO_RANK=6 RONDO_SIZE=7 RONDO_RENDEZVOUS=a:1"), says("6/7 RONDO"));
  CHECK_THAT(detected(srun_step + torch_rank + "RONDO_LAUNCHER=Slurm"), says("3/5 srun"));
  CHECK_THAT(detected(srun_step + torch_rank + "RONDO_LAUNCHER=automatic"), says("1/2 RANK"));
  CHECK(detected(srun_step + "RONDO_RANK=6 RONDO_LAUNCHER=none") == "0/1. none");
}

TEST_CASE("half of any launcher's environment is an error that names what is missing") {
  const auto [variables, complaint] = GENERATE(table<std::string, std::string>(
      {{"RANK=1", "WORLD_SIZE is not set"},
       {"WORLD_SIZE=2", "RANK is not set"},
       {srun_step + "RANK=1 WORLD_SIZE=2", "MASTER_ADDR is not set"},
       {torch_rank + "MASTER_PORT=http", "MASTER_PORT=\"http\": expected a number from 1 to 65535"},
       {srun_step + "RONDO_RENDEZVOUS=a:1", "RONDO_SIZE is not set"},
       {srun_step + "SLURM_STEP_NODELIST=n[1-", "never closed"},
       {"SLURM_STEP_ID=0 SLURM_JOB_ID=1", "SLURM_STEP_NUM_TASKS is not set"},
       {"HOROVOD_RANK=0 HOROVOD_SIZE=2", "HOROVOD_GLOO_RENDEZVOUS_ADDR is not set"},
       {"OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_RANK is not set"},
       {"PMI_RANK=0 PMI_SIZE=2 PMI_FD=999", "no open socket"},
       {"PMI_ID=0 PMI_PORT=a:1", "-pmi-port"},
       {"FLUX_TASK_RANK=0", "PMI_SIZE is not set"},
       {"JOB_COMPLETION_INDEX=0", "RONDO_SIZE is not set"},
       {indexed_pod + "JOB_COMPLETION_INDEX=3", "expected a number from 0 to 2"},
       {fedml_node, "FEDML_CLIENT_RANK is not set"},
       {srun_step + "RANK=0 WORLD_SIZE=1", "a job of one, but SLURM_STEP_NUM_TASKS is 5"},
       {srun_step + "TF_CONFIG={}", "nothing shows which is meant"},
       {"PALS_RANKID=3", "PMIX_RANK is not set"},
       {"RONDO_LAUNCHER=slurm", "SLURM_STEP_ID is not set"},
       {"RONDO_LAUNCHER=pbs", "expected one of rondo, torchrun"}}));
  CHECK_THROWS_WITH(detected(variables), says(complaint) && says("RONDO_LAUNCHER"));
}

TEST_CASE("a join that fails says which launcher was taken") {
  const reserved_port port;
  const environment given{text("RANK=0 WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=", port.address.port)};
  const rondo::error problem = error_from([] { const rondo::communicator world{{.timeout = 50ms, .log = "off"}}; });
  CHECK(problem.ranks() == std::vector{1});
  CHECK_THAT(problem.what(), says("taken to be torchrun, because RANK is set"));
}

TEST_CASE("torch's variables make a job with no agent, and so does an id in RONDO_RENDEZVOUS", "[processes]") {
  const reserved_port port;
  const std::string id = rondo::job::make_id({.interface = "lo"});
  require_all(run_job(as::processes, 3, [&](const rondo::job& local) {
    for (const std::string& variables :
         {text("RANK=", local.rank(), " WORLD_SIZE=3 MASTER_ADDR=localhost MASTER_PORT=", port.address.port),
          text("RONDO_RANK=", local.rank(), " RONDO_SIZE=3 RONDO_RENDEZVOUS=", id)}) {
      const environment given{variables};
      for (int again = 0; again < 3; ++again) expect(rondo::communicator{}.allreduce(1 << local.rank()) == 7);
    }
  }));
}

}  // namespace test
