#include "support/command.hpp"

namespace test {
namespace {

// Shell functions. `await FILE...` waits for those to exist, and `await_text TEXT` for that in the file `out`.
// `./rank SIGNAL` is a rank that fails on that signal, but as rank 0 first takes longer to save than a failure allows.
// It has no command substitution after its trap, since bash may drop a trapped SIGINT that arrives during one.
const std::string signal_tools = R"sh(
  await() { for file; do timeout 60 sh -c "until [ -e $file ]; do sleep 0.01; done" || exit 9; done; }
  await_text() { timeout 60 sh -c "until grep -qsF '$1' out; do sleep 0.01; done" || echo "never saw $1"; }
  cat >rank <<'END'
#!/bin/bash
save() { [ $RONDO_RANK != 0 ] || { echo got >>signals; sleep 3 && echo saved; }; exit 3; }
trap save $1
echo $PPID >supervisor
touch up$RONDO_RANK
for i in {1..1200}; do sleep 0.1 & wait; done
END
  chmod +x rank
)sh";

}  // namespace

TEST_CASE("rondo-run gives each rank its place, its arguments untouched, and rank 0 the input") {
  CHECK(
      output_of(
          R"sh(echo in | rondo-run -n 2 --tag sh -c 'echo "$RONDO_RANK/$RONDO_SIZE $1 $2 $(cat)"' sh -n '$(x) *' | sort)sh") ==
      "[0] 0/2 -n $(x) * in\n[1] 1/2 -n $(x) * \n");
}

TEST_CASE("rondo-run gives each rank its local rank, and torchrun's names for its place") {
  const std::string show =
      R"sh( sh -c 'echo $RONDO_LOCAL_RANK/$RONDO_LOCAL_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $RANK/$WORLD_SIZE')sh";
  CHECK(output_of("LOCAL_RANK=7 rondo-run -n 2" + show + " | sort") == "0/2 0/2 0/2\n1/2 1/2 1/2\n");
}

TEST_CASE("rondo-run keeps lines whole and the two streams apart") {
  const std::string rank =
      R"(for i in 1 2 3 4 5; do printf $RONDO_RANK; sleep 0.01; done; echo; echo e >&2; printf end)";
  CHECK(output_of("rondo-run -n 3 sh -c '" + rank + "' 2>errors | sort; cat errors") ==
        "00000\n11111\n22222\nend\nend\nend\ne\ne\ne\n");
  CHECK(output_of("rondo-run -n 3 sh -c 'head -c 1000000 /dev/zero | tr \\\\0 $RONDO_RANK' | tr -s 012 | sort") ==
        "0\n1\n2\n");
}

TEST_CASE("rondo-run tags empty lines, and those that end in a carriage return, once") {
  CHECK(output_of(R"(rondo-run -n 1 --tag printf 'a\r\n\nb\r\n\nc')") == "[0] a\r\n[0] \n[0] b\r\n[0] \n[0] c\n");
}

TEST_CASE("rondo-run binds ranks to different cores only when there are enough") {
  const std::string show = " grep Cpus_allowed_list /proc/self/status";
  const std::string unbound = output_of(show);
  CHECK(output_of("rondo-run -n $(nproc)" + show + " | sort -u | wc -l") == output_of("nproc"));
  CHECK(output_of("rondo-run -n $(($(nproc) + 1))" + show + " | sort -u") == unbound);
  CHECK(output_of("rondo-run -n $(nproc) --bind-to none" + show + " | sort -u") == unbound);
}

TEST_CASE("rondo-run divides consecutive ranks among a machine's packages, NUMA nodes or caches") {
  // Processors 0 and 1 of that machine lie in different packages.
  const std::string run = "HWLOC_XMLFILE='" TOPOLOGIES "/two_sockets_eight_gpus.xml' taskset -c 0,1 rondo-run -t ";
  const std::string show = " grep Cpus_allowed_list /proc/self/status | sort | cut -f 2 | xargs";
  CHECK(output_of(run + "-n 5 --bind-to " + GENERATE("package", "numa", "l3") + show) == "0 0 0 1 1\n");
  CHECK(output_of(run + "-n 1 --bind-to hwthread" + show) == "0\n");
  CHECK_THAT(output_of(run + "-n 3 --bind-to hwthread true", 1), says("a hardware thread for each rank"));
  CHECK_THAT(output_of("HWLOC_XMLFILE=missing.xml rondo-run -n 2 --bind-to numa true", 1), says("missing.xml"));
}

TEST_CASE("rondo-run reports the CPUs that each rank really has, or why it is not bound") {
  const std::string run = "rondo-run --report-bindings -n ";
  const std::string show =
      " -t grep Cpus_allowed_list /proc/self/status 2>report | sort -V | cut -f 2; echo; sed 's/.* CPUs //' report";
  const std::string lists = output_of(run + GENERATE("1", "$(nproc)") + show);
  const std::string actual = lists.substr(0, lists.find("\n\n") + 1);
  CHECK(lists == actual + "\n" + actual);
  CHECK_THAT(output_of(run + "$(($(nproc) + 1)) true"),
             says("rank 1 (pid ") && says("is not bound: there are more ranks"));
  CHECK_THAT(output_of(run + "1 --bind-to none true"), says("is not bound: --bind-to is none"));
}

TEST_CASE("rondo-run gives each rank a file for its output, and takes the name as text") {
  const std::string ranks = " -n 2 sh -c 'echo out $RONDO_RANK; printf error >&2'; ";
  CHECK(output_of("rondo-run --output 'a b/$(x)%%.%3r'" + ranks + "grep -r . | sort") ==
        "a b/$(x)%.000:error\na b/$(x)%.000:out 0\na b/$(x)%.001:error\na b/$(x)%.001:out 1\n");
  CHECK(output_of("rondo-run --output o%t --error %h.%r" + ranks + "cat o1 $(uname -n).1") == "out 1\nerror");
  CHECK(output_of("rondo-run --error e%r -n 1 sh -c 'echo out; echo error >&2'; cat e0") == "out\nerror\n");
  CHECK_THAT(output_of("rondo-run --output o%r -n 2 sh -c 'exit $RONDO_RANK'", 1), says("errors of rank 1 are in o1"));
  CHECK(output_of("mkdir o1; rondo-run --output o%r -n 2 touch started; echo $? *") ==
        "rondo-run: cannot write o1: Is a directory\n1 o0 o1\n");
}

TEST_CASE("a rank's file keeps the output of an earlier run, and from before a restart") {
  CHECK(output_of(R"sh(echo earlier >o0; rondo-run -n 1 --restart=1 --output o%r sh -c '
                         echo ticket >$RONDO_RESTART_FILE; echo "run $RONDO_RANK"; kill -KILL $$' 2>/dev/null
                       xargs <o0)sh") == "earlier run 0 run\n");
}

TEST_CASE("at the time limit the ranks get SIGTERM and then SIGKILL, keep their output, and are not restarted") {
  // The rank inherits an ignored SIGTERM, so only SIGKILL can end it.
  CHECK_THAT(output_of("trap '' TERM; rondo-run -n 1 --time-limit 0.1 --grace-period 0.1 sleep 1000", 124),
             says("the time limit is reached") && says("SIGKILL to rank 0") && says("reached its time limit"));
  CHECK_THAT(output_of(R"sh(rondo-run -n 2 --restart --timeout=0.3 --output o%r sh -c '
                              trap "printf saved; exit 0" TERM; touch up$RONDO_RANK; sleep 1000 & wait'
                            echo status $?; [ ! -e up1 ] || [ "$(cat o1)" = saved ])sh"),
             says("status 124") && says("SIGTERM to rank 1") && !says("SIGKILL") && !says("restarted"));
  CHECK_THAT(output_of("rondo-run -n 1 --restart --time-limit 0.1 sleep 1000", 124),
             !says("restarted") && !says("going on"));
  CHECK(output_of("for limit in 0 1h never; do rondo-run -n 1 --time-limit $limit echo $limit; done") ==
        "0\n1h\nnever\n");
}

TEST_CASE("rondo-run exits with the first failure's status, names the rank, and ends the others") {
  CHECK_THAT(
      output_of("rondo-run -n 3 --grace-period 0 sh -c '[ $RONDO_RANK = 1 ] && exit 7; trap \"\" TERM; sleep 1000'", 7),
      says("rank 1 (pid ") && says("exited with status 7"));
  CHECK_THAT(output_of("rondo-run -n 2 sh -c '[ $RONDO_RANK = 1 ] && kill -SEGV $$; sleep 1; exit 3'", 139),
             says("rank 1 (pid ") && says("killed by signal 11") && says("after that, rank 0"));
}

TEST_CASE("rondo-run blames a killed rank although a survivor that saw its socket close may exit first") {
  CHECK(output_of(R"sh(for i in $(seq 30); do
                         RONDO_TRANSPORT=tcp rondo-run -n 4 sh -c '[ $RONDO_RANK = 2 ] && (until [ -s out ]; do sleep 0.01; done; kill -KILL $$) &
                           exec rondo-bench allreduce -b 4 -e 1M -i 4' >out 2>/dev/null
                         echo $?; rm out
                       done | sort -u)sh") == "137\n");
}

TEST_CASE("rondo-run obeys signals while nobody reads its output, and reports output that is lost") {
  output_of(R"(mkfifo full; exec 3<>full; rondo-run -n 2 yes >full & head -c 1 <&3; sleep 0.2; kill -TERM $!; wait $!)",
            143);
  CHECK_THAT(output_of("rondo-run -n 2 echo hello >/dev/full", 1), says("output was lost: No space left"));
  CHECK(output_of("rondo-run -n 2 yes 2>/dev/null | head -n 1") == "y\n");
}

TEST_CASE("rondo-run starts more ranks than its soft limit has descriptors for, and leaves them that limit") {
  CHECK(output_of("ulimit -Sn 64; rondo-run -np 50 sh -c 'ulimit -n' | uniq -c | xargs") == "50 64\n");
}

TEST_CASE("rondo-run forwards signals") {
  CHECK(
      output_of(
          R"(rondo-run -n 2 bash -c 'trap "echo got $RONDO_RANK; exit" TERM; touch $RONDO_RANK; while :; do sleep 1 & wait; done; ' >out &
                     until [ -e 0 -a -e 1 ]; do sleep 0.01; done
                     kill -TERM $!; wait $!; sort out | grep got)") == "got 0\ngot 1\n");
}

TEST_CASE("after a signal from outside, a rank's failure does not cut another's checkpoint short") {
  CHECK(output_of(signal_tools + R"(ulimit -c 0
                                    for name in HUP INT TERM USR1 XCPU; do (
                                      mkdir $name; cd $name
                                      env --default-signal rondo-run -n 2 --grace-period 0 ../rank $name >out 2>&1 &
                                      await up0 up1; kill -$name $!; wait $!; echo $name $? $(grep -o 'saved\|sending' out)
                                    ) & done | sort)") ==
        "HUP 3 saved\nINT 3 saved\nTERM 3 saved\nUSR1 3 saved\nXCPU 3 saved\n");
}

TEST_CASE("a program's checkpoint outlasts its wrapper script, which SIGTERM ends at once") {
  CHECK_THAT(
      output_of(signal_tools + "rondo-run -n 1 sh -c './rank TERM; exit' & await up0; kill -TERM $!; wait $!", 143),
      says("saved\n"));
}

TEST_CASE("when one node is told to stop, the ranks of another get SIGTERM and time for a checkpoint") {
  CHECK_THAT(output_of(signal_tools + R"(rondo-run -n 2 --keep-going sh -c 'echo $$ >node$RONDO_RANK
                                           exec rondo-run -n 1 --grace-period 0 ./rank TERM' &
                                         await up0 up1; kill -TERM $(cat node1); wait)"),
             says("sending SIGTERM to rank 0") && says("saved\n"));
}

TEST_CASE("one interrupt that reaches both of rondo-run's processes counts once, and a second one kills") {
  const std::string start = signal_tools + "env --default-signal rondo-run -n 1 ";
  CHECK_THAT(output_of(start + "./rank INT & await up0; kill -INT $! $(cat supervisor); wait; xargs <signals"),
             says("saved\n") && says("\ngot\n"));
  CHECK_THAT(output_of(start + R"(sh -c 'trap "" INT; touch up; exec sleep 1000' & await up
                                  for i in $(seq 120); do kill -INT $! 2>/dev/null || break; sleep 0.5; done; wait $!)",
                       137),
             says("sending SIGKILL to rank 0 (pid ") && says("Ctrl-C came a second time"));
}

TEST_CASE("a stopped rank acts on a signal to stop") {
  output_of(R"(rondo-run -n 1 sh -c 'echo $$ >pid; kill -STOP $$' &
               until grep -qs '^State:.T' /proc/$(cat pid 2>/dev/null)/status; do sleep 0.01; done
               kill -TERM $!; timeout 60 tail --pid $! -s 0.05 -f /dev/null || kill -KILL $!; wait $!)",
            143);
}

TEST_CASE("after a failure the other ranks have their grace period, and each that is killed is named") {
  const std::string ranks = R"( -n 3 bash -c '[ $RONDO_RANK = 0 ] && exec ./rank TERM
                                              [ $RONDO_RANK = 1 ] && exec sleep 1000
                                              until [ -e up0 ]; do sleep 0.01; done; exit 7')";
  CHECK_THAT(output_of(signal_tools + "rondo-run --grace-period never" + ranks, 7),
             says("SIGTERM to rank 0 (pid ") && says("SIGTERM to rank 1 (pid ") && says("saved\n") && !says("SIGKILL"));
  CHECK_THAT(output_of(signal_tools + "sed -i 's/sleep 3/sleep 100/' rank; rondo-run --grace-period 0.1s" + ranks, 7),
             says("SIGKILL to rank 0 (pid ") && !says("saved"));
}

TEST_CASE("a signal that was ignored when rondo-run started reaches no rank") {
  CHECK(output_of(signal_tools + R"(nohup rondo-run -n 1 env --default-signal bash -c '
                                      trap "echo hangup" HUP; trap "echo end; exit" TERM; touch up
                                      for i in {1..1200}; do sleep 0.1 & wait; done' 2>/dev/null &
                                    await up; kill -HUP $!; kill -TERM $!; wait)") == "end\n");
}

TEST_CASE("rondo-run shows progress bars and prompts before their lines end") {
  const std::string wait_for_go = "; until [ -e go ]; do sleep 0.01; done; echo; }' >out 2>&1 &\n";
  const std::string start = signal_tools + "rondo-run -n 2 --tag sh -c '[ $RONDO_RANK = 1 ] || { ";
  CHECK(output_of(start + R"(printf "1 of 2\r2 of 2" >&2; exec >&2)" + wait_for_go +
                  "await_text '2 of 2'; touch go; wait; cat out") == "[0] 1 of 2\r[0] 2 of 2\n");
  CHECK(output_of(start + R"(printf "name? ")" + wait_for_go + "await_text name; touch go; wait; cat out") ==
        "[0] name? \n");
}

TEST_CASE("a line that another rank's output interrupts appears whole afterwards") {
  CHECK(output_of(signal_tools + R"(rondo-run -n 2 sh -c '
                                      after() { timeout 60 sh -c "until grep -q $1 out; do sleep 0.01; done"; }
                                      if [ $RONDO_RANK = 0 ]; then printf loading; after news; echo " done"
                                      else after loading; echo news >&2; fi' >out 2>&1
                                    cat out)") == "loading\nnews\nloading done\n");
}

TEST_CASE("a line that a rank's buffer has cut in two stays whole, however long the rest takes") {
  CHECK(output_of(R"(yes 0000 | head -c 4096 >block
                     rondo-run -n 2 sh -c 'if [ $RONDO_RANK = 0 ]; then cat block; sleep 3; echo 000
                                           else sleep 0.5; echo 1111; fi' | sort -u)") == "0000\n1111\n");
}

TEST_CASE("what a rank has started may finish after it, and is reported if it must be killed") {
  CHECK(output_of("rondo-run -n 1 bash -c 'exec > >(sleep 0.1; cat); echo line'") == "line\n");
  CHECK_THAT(output_of("rondo-run -n 1 sh -c 'sleep 1000 &'"), says("processes that the ranks left running"));
}

TEST_CASE("rondo-run leaves no orphan, even one in its own session, and even after SIGKILL") {
  const std::string ending = GENERATE("touch stop", "kill -KILL $!");
  output_of(R"(rondo-run -n 2 sh -c 'setsid sleep 1000 & echo $! $$ >tmp$RONDO_RANK; mv tmp$RONDO_RANK pids$RONDO_RANK
                                     until [ -e stop ]; do sleep 0.01; done' &
               until [ -e pids0 -a -e pids1 ]; do sleep 0.01; done
               )" +
            ending + R"(; wait
               for pid in $(cat pids0 pids1); do timeout 30 sh -c "while [ -e /proc/$pid ]; do sleep 0.01; done" || exit 1; done)");
}

TEST_CASE("rondo-run names what is wrong with its arguments and starts nothing") {
  const auto [arguments, complaint] = GENERATE(
      table<std::string, std::string>({{"echo started", "with -n"},
                                       {"-n 2", "which program"},
                                       {"-n", "-n needs a value"},
                                       {"-n 0 echo started", "from 1 to 4096, not \"0\""},
                                       {"-n 2x echo started", "not \"2x\""},
                                       {"-n 99999999999 echo started", "from 1 to 4096"},
                                       {"-n 2 --bind-to rack echo started", "package or none"},
                                       {"-n 2 --keep-going=0 echo started", "a positive time"},
                                       {"-n 2 --grace-period soon echo started", "--grace-period takes a time"},
                                       {"-n 2 --time-limit soon echo started", "--time-limit takes a time"},
                                       {"-n 2 --output log echo started", "with %r for the rank"},
                                       {"-n 2 --error %r.%q echo started", "not \"%r.%q\""},
                                       {"-n 2 --tag=1 echo started", "--tag takes no value"},
                                       {"-n 2 --bind-to= none echo started", "package or none, not \"\""},
                                       {"-n 2 --fast echo started", "unknown option --fast"}}));
  CHECK_THAT(output_of("rondo-run " + arguments, 2), says(complaint) && !says("started"));
  CHECK(output_of("rondo-run -n 2 ./missing", 127) == "rondo-run: cannot run ./missing: No such file or directory\n");
}

TEST_CASE("rondo-run restarts a rank as a newcomer once there is a ticket, and only so often") {
  const std::string killed =
      R"sh( sh -c '[ -n "$RONDO_JOIN" ] || echo ticket >$RONDO_RESTART_FILE; echo "run $RONDO_RANK"; kill -KILL $$')sh";
  CHECK(output_of("TMPDIR=$PWD rondo-run -n 1 --restart=2" + killed + " 2>/dev/null | xargs; ls") == "run 0 run run\n");
  CHECK(output_of("rondo-run -n 1 --restart sh -c 'echo ticket >$RONDO_RESTART_FILE; echo run; exit 3' 2>/dev/null",
                  3) == "run\nrun\n");
  CHECK_THAT(output_of("echo old >ticket; rondo-run -n 1 --restart --ticket-file ticket "
                       "sh -c 'touch $RONDO_RESTART_FILE; kill -KILL $$'",
                       137),
             says("once the program has called open") && !says("restarted rank"));
}

TEST_CASE("rondo-run restarts a rank that is killed before the job has started under its own number") {
  const std::string rank = GENERATE("0", "1");
  CHECK_THAT(output_of("RONDO_TIMEOUT=20 rondo-run -n 2 --restart sh -c '[ $RONDO_RANK != " + rank +
                       " ] || ! mkdir once || kill -KILL $$; exec rondo-bench allreduce -e 8'"),
             says("restarted rank " + rank + " (pid"));
  CHECK(output_of("rondo-run -n 1 --restart sh -c 'echo run; exit 3' 2>/dev/null", 3) == "run\n");
}

TEST_CASE("rondo-run refuses a job to join that is none, and a ticket that others could read") {
  CHECK_THAT(output_of("rondo-run -n 1 --join missing echo started", 1), says("No such file") && !says("started"));
  CHECK_THAT(output_of("echo hello >ticket; RONDO_JOIN=ticket rondo-run -n 1 echo started", 1),
             says("does not hold a ticket"));
  CHECK_THAT(output_of("RONDO_JOIN=rondo-ticket-" + std::string(80, 'a') + " rondo-run -n 1 true", 1),
             says("RONDO_JOIN does not hold a ticket") && !says("file"));
  CHECK_THAT(output_of("rondo-run -n 1 --join rondo-ticket-" + std::string(80, 'a') + " true", 2),
             says("other users can read"));
  CHECK_THAT(output_of("rondo-run -n 1 --join ticket --nnodes 2 true", 2), says("leave out --nnodes"));
}

TEST_CASE("rondo-run takes times and keywords as people type them") {
  const std::string flags = GENERATE("--keep-going=30s", "--keep-going=never", "--grace-period=2min", "--bind-to=None");
  CHECK(output_of("rondo-run -n 1 " + flags + " echo started") == "started\n");
}

TEST_CASE("rondo-run passes on the program's arguments as they were typed, even those that look like its own flags") {
  const std::string flags = GENERATE("-n 1", "-np 1", "-n 1 --", "-n 1 --keep-going");
  CHECK(output_of("rondo-run " + flags + " printf '%s|' -np --help --bind-to= -- '[a,b]' '' -n") ==
        "-np|--help|--bind-to=|--|[a,b]||-n|\n");
}

TEST_CASE("rondo-run works with its own streams closed") {
  CHECK(output_of("rondo-run -n 2 sh -c 'cat && echo out && echo error >&2 && touch $RONDO_RANK' <&- >&- 2>&- && ls") ==
        "0\n1\n");
}

TEST_CASE("rondo-run joins the other processes of its own launcher, unless --nnodes says 1") {
  const std::string places = " sh -c 'echo $RONDO_RANK/$RONDO_SIZE' | sort | xargs";
  CHECK(output_of("rondo-run -n 2 rondo-run -n 2" + places) == "0/4 1/4 2/4 3/4\n");
  CHECK(output_of("rondo-run -n 2 rondo-run -n 2 --nnodes 1" + places) == "0/2 0/2 1/2 1/2\n");
  CHECK(output_of("RANK=1 RONDO_LAUNCHER=none rondo-run -n 2 first-program | wc -l; RONDO_LAUNCHER=none rondo-run -n 2 "
                  "first-program | grep -c 'of 2'") == "2\n2\n");
  CHECK_THAT(output_of("RANK=1 rondo-run -n 1 true", 1), says("WORLD_SIZE is not set") && says("--nnodes 1"));
  CHECK_THAT(output_of("rondo-run -n 1 --nnodes 2 true", 2),
             says("give all of --nnodes, --node-rank and --rendezvous"));
  CHECK_THAT(output_of("rondo-run -n 1 --nnodes 2 --node-rank 2 --rendezvous a:1 true", 2), says("counts from 0"));
  CHECK_THAT(output_of("rondo-run -n 1 --nnodes 2 --node-rank 1 --rendezvous a true", 2),
             says("--rendezvous=\"a\": expected host:port"));
}

TEST_CASE("with --keep-going the others run on, and the job succeeds if they do") {
  const std::string run = "rondo-run -n 3 --keep-going sh -c ";
  CHECK_THAT(output_of(run + "'[ $RONDO_RANK = 0 ] || kill -KILL $$; sleep 3; echo done'"),
             says("going on after rank 2 (pid ") && says("done\n"));
  CHECK_THAT(output_of(run + "'[ $RONDO_RANK = 1 ] && exit 7; true'"), says("exited with status 7"));
  CHECK_THAT(output_of(run + "'[ $RONDO_RANK = 1 ] && exit 65; true'", 65), says("exited with status 65"));
  CHECK_THAT(output_of(run + "'[ $RONDO_RANK = 1 ] || exit 7'", 7), says("rondo-run: rank "));
  CHECK(output_of(run + "'[ $RONDO_RANK = 1 ] || exit 0; (sleep 1; kill -CONT $$) & kill -STOP $$; echo woke'") ==
        "woke\n");
  CHECK_THAT(output_of("rondo-run -n 2 --keep-going=1 sh -c '[ $RONDO_RANK = 1 ] && kill -STOP $$; true'"),
             says("still stopped") && says("after rank 1 (pid "));
}

}  // namespace test
