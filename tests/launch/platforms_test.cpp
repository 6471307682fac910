// Launchers that cannot run here, simulated by setting their variables. Also processes that inherit a launcher's
// variables and are no ranks, and ranks that have lost theirs.
#include <pty.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>

#include <filesystem>
#include <fstream>
#include <rondo/launch/lost_environment.hpp>

#include "launch/launcher_environment.hpp"
#include "support/hosts.hpp"

namespace test {
namespace {

using variables_of_rank = std::function<std::string(int)>;

// Rank r is on host r, which is named algo-(r + 1).
void join_on_each_host(const network& hosts, const variables_of_rank& variables,
                       const std::function<void(int)>& prepare = {}) {
  expect_all(run_job(as::processes, 2, [&](const rondo::job& local) {
    hosts.join(local.rank());
    expect(::mount("tmpfs", "/etc", "tmpfs", 0, nullptr) == 0);
    std::ofstream{"/etc/nsswitch.conf"} << "hosts: files\n";
    std::ofstream{"/etc/hosts"} << "10.1.0.1 algo-1\n10.1.0.2 algo-2\n";
    if (prepare) prepare(local.rank());
    const environment given{variables(local.rank())};
    rondo::communicator world{{.timeout = 20s, .log = "off"}};
    expect(world.rank() == local.rank() && world.allreduce(world.rank() + 1) == 3, variables(local.rank()));
  }));
}

// Runs `body` in a child, and passes its failure on.
void in_a_child(const std::function<void()>& body) {
  expect_all(run_job(as::processes, 1, [&](const rondo::job& /*job*/) { body(); }));
}

void set_process_name(const char* name) { expect(::prctl(PR_SET_NAME, name) == 0); }

// Runs `tasks` children of a process that is named `launcher`, and returns how each ended. None exits before all have
// finished `body`, which may count its siblings.
std::vector<ending> run_tasks(const char* launcher, int tasks, const std::function<void()>& body) {
  const shared<std::atomic<int>> started;
  const shared<std::atomic<int>> done;
  set_process_name(launcher);
  return run_job(as::processes, tasks, [&](const rondo::job& /*job*/) {
    set_process_name("program");
    ++*started;
    wait_until([&] { return *started == tasks; });
    const auto wait_for_all = [&](void*) {
      ++*done;
      wait_until([&] { return *done == tasks; });
    };
    const std::unique_ptr<void, decltype(wait_for_all)> at_the_end{&*done, wait_for_all};
    body();
  });
}

}  // namespace

TEST_CASE("the clouds' and Kubernetes' launchers make one job of their hosts", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    const std::string master = " PET_NNODES=2 PET_MASTER_ADDR=algo-1 PET_MASTER_PORT=29500 PET_NPROC_PER_NODE=8";
    join_on_each_host(hosts,
                      [](int r) { return text(R"(SM_HOSTS=["algo-1","algo-2"] SM_CURRENT_HOST=algo-)", r + 1); });
    for (const int main_node : {0, 1})
      join_on_each_host(hosts, [&](int r) {
        return text("AWS_BATCH_JOB_NUM_NODES=2 AWS_BATCH_JOB_MAIN_NODE_INDEX=", main_node,
                    " AWS_BATCH_JOB_NODE_INDEX=", r, " AWS_BATCH_JOB_ID=a#", r,
                    r == main_node ? "" : text(" AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS=10.1.0.", main_node + 1));
      });
    join_on_each_host(hosts, [&](int r) { return text("JOB_COMPLETION_INDEX=", r, " PET_NODE_RANK=", r, master); });
    join_on_each_host(hosts, [&](int r) {
      return text("RANK=", r, " WORLD_SIZE=16 MASTER_ADDR=algo-1 MASTER_PORT=29500 PET_NODE_RANK=", r, master);
    });
    join_on_each_host(hosts, [](int r) {
      return text("JOB_COMPLETION_INDEX=0 JOBSET_GLOBAL_REPLICAS=2 JOBSET_JOB_GLOBAL_INDEX=", r,
                  " RONDO_SIZE=2 RONDO_RENDEZVOUS=algo-1:29400");
    });
  });
}

TEST_CASE("SageMaker's own file is enough in an image without its toolkit", "[hosts]") {
  on_hosts(2, "10.1.0.", [](const network& hosts) {
    const auto write_resources = [](int rank) {
      expect(::mount("tmpfs", "/opt", "tmpfs", 0, nullptr) == 0);
      std::filesystem::create_directories("/opt/ml/input/config");
      std::ofstream{"/opt/ml/input/config/resourceconfig.json"}
          << text(R"({"current_host": "algo-)", rank + 1, R"(", "hosts": ["algo-1", "algo-2"]})");
    };
    join_on_each_host(hosts, [](int) { return "TRAINING_JOB_NAME=a"; }, write_resources);
  });
}

TEST_CASE("a task whose launcher gives no address is refused, and joins with what the error asks for", "[hosts]") {
  const std::vector<variables_of_rank> launchers{
      [](int r) { return text("ALPS_APP_ID=77 ALPS_APP_PE=", r); },
      [](int r) { return text("PALS_LOCAL_SIZE=1 PALS_APID=a PALS_RANKID=", r); },
      [](int r) { return text("PALS_LOCAL_SIZE=1 PALS_APID=a PALS_RANKID=", r, " PMI_SIZE=2 PMI_RANK=", r); },
      [](int r) { return text("JSM_NAMESPACE_SIZE=2 JSM_NAMESPACE_RANK=", r); },
      [](int r) { return text("LSB_JOBID=3 LSF_PM_TASKID=", r + 1); },
      [](int r) { return text("PBS_NODENUM=0 PBS_VNODENUM=", r); },
      [](int r) { return text("PBS_NODENUM=", r); }};
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    for (const variables_of_rank& launcher : launchers) {
      const rondo::error problem = error_from([&] { detected(launcher(1)); });
      expect(mentions(problem, "RONDO_RENDEZVOUS=HOST:29400"), problem.what());
      const char* const size = mentions(problem, "RONDO_SIZE=TASKS") ? " RONDO_SIZE=2" : "";
      join_on_each_host(hosts, [&](int r) { return text(launcher(r), size, " RONDO_RENDEZVOUS=algo-1:29400"); });
    }
  });
}

TEST_CASE("PALS needs no address for a run on one host", "[hosts]") {
  on_hosts(1, "10.1.0.", [](const network& /*hosts*/) {
    expect_all(run_job(as::processes, 2, [](const rondo::job& local) {
      const environment given{
          text("PALS_APID=a PALS_LOCAL_SIZE=2 PMI_SIZE=2 PALS_RANKID=", local.rank(), " PMI_RANK=", local.rank())};
      expect(rondo::communicator{}.allreduce(1) == 2);
    }));
  });
}

TEST_CASE("a master that is told that it is localhost takes ranks from other hosts", "[hosts]") {
  const auto torch_variables = [](int r) {
    return text("RANK=", r, " WORLD_SIZE=2 MASTER_PORT=23456 MASTER_ADDR=", r == 0 ? "localhost" : "algo-1");
  };
  on_hosts(2, "10.1.0.", [&](const network& hosts) {
    join_on_each_host(hosts, [&](int r) { return torch_variables(r) + " RONDO_SECRET=test"; });

    const auto become_a_pod = [](int rank) {
      const std::string name = rank == 0 ? "mnist-master-0" : "mnist-worker-0";
      expect(::unshare(CLONE_NEWUTS) == 0 && ::sethostname(name.data(), name.size()) == 0);
      std::ofstream{"/etc/environ"} << "RANK=" << rank << '\0' << "WORLD_SIZE=2" << '\0' << "MASTER_ADDR=localhost"
                                    << '\0';
      expect(::mount("/etc/environ", "/proc/1/environ", nullptr, MS_BIND, nullptr) == 0);
    };
    join_on_each_host(hosts, [&](int r) { return torch_variables(r) + " KUBERNETES_SERVICE_HOST=k"; }, become_a_pod);

    hosts.join(0);
    const environment given{torch_variables(0) + " KUBERNETES_SERVICE_HOST=k"};
    const rondo::error problem = error_from([] { const rondo::communicator world{{.timeout = 50ms, .log = "off"}}; });
    expect(mentions(problem, "loopback alone") && mentions(problem, "RONDO_SECRET"), problem.what());
  });
}

TEST_CASE("a program that was typed into srun --pty's shell starts no task of the step", "[processes]") {
  const std::string step =
      "SLURM_JOB_ID=5 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_NODEID=0 SLURM_LOCALID=0 SLURM_STEP_NUM_TASKS=2 "
      "SLURM_STEP_NODELIST=n1 SLURM_STEP_TASKS_PER_NODE=2 SLURM_PTY_PORT=40000";
  require_all(run_job(as::processes, 1, [&](const rondo::job& /*shell*/) {
    int master = -1;
    int slave = -1;
    expect(::openpty(&master, &slave, nullptr, nullptr, nullptr) == 0);
    expect(::setsid() > 0 && ::ioctl(slave, TIOCSCTTY, 0) == 0);
    in_a_child([&] {
      expect(::setpgid(0, 0) == 0);
      in_a_child([&] { expect(::setsid() > 0 && detected(step) == "0/1. none", "a kernel to be a job of one"); });
    });
  }));
}

TEST_CASE("one of several tasks that has lost its launcher's variables is refused", "[processes]") {
  const char* const launcher = GENERATE("slurmstepd", "mpirun.openmpi", "hydra_pmi_proxy");
  const auto expect_refusal = [] {
    const rondo::error problem = error_from([] { detected(""); });
    expect(mentions(problem, "--cleanenv") && mentions(problem, "RONDO_LAUNCHER=none"), problem.what());
    expect(detected("RONDO_LAUNCHER=none") == "0/1. none");
  };
  const auto expect_job_of_one = [] { expect(detected("") == "0/1. none"); };
  const auto in_a_container = [](const std::function<void()>& body) {
    set_process_name("starter");
    in_a_child([&] {
      set_process_name("python");
      in_a_child(body);
    });
  };
  require_all(run_job(as::processes, 1, [&](const rondo::job& /*job*/) {
    expect_all(run_tasks(launcher, 2, expect_refusal));
    expect_all(run_tasks("mpirun.sh", 2, expect_job_of_one));
    expect_all(run_tasks(launcher, 2, [&] { in_a_container(expect_refusal); }));
    expect_all(run_tasks(launcher, 1, [&] { in_a_container(expect_job_of_one); }));
    expect_all(run_tasks(launcher, 2, [&] { in_a_child(expect_job_of_one); }));
    expect_all(run_tasks(launcher, 2, [&] { in_a_child([&] { in_a_container(expect_job_of_one); }); }));
  }));
}

TEST_CASE("Slurm's cgroups show a later task to a container that hides its ancestors") {
  using rondo::detail::launchers::later_task_in;
  CHECK(later_task_in("0::/system.slice/slurmstepd.scope/job_5/step_0/user/task_3\n"));
  CHECK(later_task_in("3:cpuset:/\n2:memory:/slurm/uid_1001/job_5/step_2/task_1\n"));
  CHECK_FALSE(later_task_in("0::/system.slice/slurmstepd.scope/job_5/step_batch/user/task_0\n"));
  CHECK_FALSE(later_task_in("0::/system.slice/slurmstepd.scope/job_5/step_extern/user/task_special\n"));
  CHECK_FALSE(later_task_in("0::/queue/task_7\n"));
}

}  // namespace test
