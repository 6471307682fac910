// What job::detect makes of each launcher's variables. The integration tests run the real launchers.
#include "launch/launcher_environment.hpp"
#include "support/reserved_port.hpp"

namespace test {
namespace {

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
  CHECK(detected("PBS_JOBID=5.a PBS_NODENUM=0 PBS_VNODENUM=0 PBS_NP=8") == "0/1. none");
  CHECK(detected("LSB_JOBID=5 LSB_DJOB_NUMPROC=8") == "0/1. none");
}

TEST_CASE("a launcher's only task is a job of one, and so is a task of an array") {
  for (const char* const variables :
       {"ALPS_APP_PE=0", "ALPS_APP_PE=0 RONDO_SIZE=1", "PALS_RANKID=0 PALS_LOCAL_SIZE=1", "LSF_PM_TASKID=1",
        "JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=1", R"(SM_HOSTS=["algo-1"])", "TRAINING_JOB_NAME=a", "PET_NNODES=1",
        "PET_NNODES=1:1", "AWS_BATCH_JOB_ID=a:3 AWS_BATCH_JOB_ARRAY_INDEX=3"})
    CHECK_THAT(detected(variables), says("0/1. "));
}

TEST_CASE("RONDO_LAUNCHER is understood as people type it") {
  const std::string both = srun_step + torch_rank + "RONDO_LAUNCHER=";
  for (const char* const word : {"auto", "AUTO", "default", "torch", "PyTorch"})
    CHECK_THAT(detected(both + word), says("1/2 RANK"));
  CHECK_THAT(detected(both + "srun"), says("3/5 srun"));
  CHECK(detected(both + "off") == "0/1. none");
  CHECK_THAT(detected(both + "k8s " + indexed_pod), says("2/3 Kubernetes"));
  CHECK_THAT(detected(both + "Open-MPI OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1"), says("Open MPI"));
  CHECK_THAT(detected(both + "mpirun PMI_RANK=0 PMI_SIZE=1 MPI_LOCALRANKID=0"), says("through PMI-1"));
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
  CHECK_THAT(detected("PET_NNODES=2 PET_NPROC_PER_NODE=4 PET_NODE_RANK=1 LOCAL_RANK=1 " + torch_rank + "WORLD_SIZE=8"),
             says("1/8 RANK"));
  CHECK_THAT(detected(indexed_pod + "PET_NNODES=3 PET_NODE_RANK=2"), says("2/3 Kubernetes"));
  CHECK_THAT(detected(torch_rank + R"(SM_HOSTS=["a","b","c"] SM_CURRENT_HOST=c)"), says("1/2 RANK"));
  CHECK(detected(srun_step + "RONDO_RANK=6 RONDO_LAUNCHER=none") == "0/1. none");
}

TEST_CASE("half of any launcher's environment is an error that names what is missing") {
  const auto [variables, expected_text] = GENERATE(table<std::string, std::string>(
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
       {"PALS_RANKID=3", "Cray PALS has started several tasks"},
       {"PALS_RANKID=0 PALS_LOCAL_SIZE=4", "Cray PALS has started several tasks"},
       {"ALPS_APP_PE=2 RONDO_SIZE=2 RONDO_RENDEZVOUS=a:1", "expected a number from 0 to 1"},
       {"PBS_NODENUM=0 WORLD_SIZE=2", "RANK is not set"},
       {"PET_NNODES=2:4 PET_RDZV_ENDPOINT=a:1", "torchrun --no-python"},
       {indexed_pod + "JOBSET_JOB_GLOBAL_INDEX=0", "JOBSET_GLOBAL_REPLICAS is not set"},
       {indexed_pod + "JOBSET_JOB_GLOBAL_INDEX=0 JOBSET_GLOBAL_REPLICAS=2", "must be equally large"},
       {R"(SM_HOSTS=["a","b"] SM_CURRENT_HOST=c)", "does not list this host"},
       {"SM_HOSTS=7", "expected a list of hosts"},
       {"AWS_BATCH_JOB_NODE_INDEX=1 AWS_BATCH_JOB_NUM_NODES=2 AWS_BATCH_JOB_MAIN_NODE_INDEX=0", "ADDRESS is not set"},
       {"RONDO_LAUNCHER=pbs", "PBS_NODENUM is not set"},
       {"RONDO_LAUNCHER=slurm", "SLURM_STEP_ID is not set"},
       {"RONDO_LAUNCHER=cron", "expected one of automatic, rondo, torchrun"}}));
  CHECK_THROWS_WITH(detected(variables), says(expected_text) && says("RONDO_LAUNCHER"));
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
