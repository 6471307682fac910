#include <cmath>

#include "support/command.hpp"

namespace test {

TEST_CASE("the first program runs alone and under the launcher", "[examples]") {
  CHECK(output_of("first-program") == "rank 0 of 1 has the average 0\n");
  CHECK(output_of("rondo-run -n 2 first-program | sort") ==
        "rank 0 of 2 has the average 0.5\nrank 1 of 2 has the average 0.5\n");
}

TEST_CASE("training learns, and its weights have the same bits on 1 to 4 ranks", "[examples]") {
  const std::string alone = output_of("training");
  CHECK_THAT(alone, says("step    0  loss 0.8") && says("step 2000  loss 0.0") && says("weights\n"));
  CHECK(output_of("rondo-run -n 2 training") == alone);
  CHECK(output_of("rondo-run -n 4 training") == alone);
  CHECK(output_of("RONDO_TRANSPORT=tcp RONDO_ALGORITHM=direct rondo-run -n 4 training") == alone);
  CHECK(output_of("rondo-run -n 3 training") == alone);
}

TEST_CASE("conjugate gradients reach the exact solution, with the same bits on any number of ranks", "[examples]") {
  const std::string alone = output_of("conjugate-gradient");
  CHECK(std::stod(alone.substr(alone.rfind(' '))) < 1e-13);
  CHECK(output_of("rondo-run -n 5 conjugate-gradient") == alone);
  CHECK(output_of("RONDO_TRANSPORT=tcp rondo-run -n 3 conjugate-gradient") == alone);
}

TEST_CASE("a backward pass gives the same weights when it overlaps with its allreduces", "[examples]") {
  CHECK_THAT(output_of("rondo-run -n 3 backward-overlap"),
             says("with overlap     loss 0.7") && says(" to 0.4") && says("are the same"));
}

TEST_CASE("a checkpoint arrives whole, or leaves the older one as it was", "[examples]") {
  const std::string size = GENERATE("0", "1", "8388608", "20000001");
  CHECK_THAT(output_of("head -c " + size + " /dev/urandom >a; rondo-run -n 3 send-checkpoint a b && cmp a b && ls"),
             says("#] 100%") && says("\na\nb\n"));
  CHECK_THAT(output_of("echo older >b; rondo-run -n 2 send-checkpoint missing b; cat *"),
             says("cannot read missing") && says("\nolder\n"));
}

TEST_CASE("the example of a transport carries an allreduce", "[examples]") {
  CHECK_THAT(output_of("rondo-run -n 3 own-transport"), says("transport: datagrams") && says("the sums are 6 to 6"));
}

TEST_CASE("the example of a launcher joins its ranks through a directory, and removes it", "[examples]") {
  CHECK(output_of("store-launcher | sort; ls") ==
        "rank 0 of 4 has the sum 10\nrank 1 of 4 has the sum 10\nrank 2 of 4 has the sum 10\nrank 3 of 4 has the sum "
        "10\n");
}

TEST_CASE("training that loses ranks finishes on the rest with the same weights", "[examples]") {
  const std::string weights = output_of("surviving-training");
  CHECK(std::abs(std::stod(weights.substr(weights.find(' '))) - 2) < 0.02);
  CHECK_THAT(output_of("rondo-run -n 4 --keep-going surviving-training"),
             says("going on after rank 3 (pid ") && says("what were ranks 0 1 2\n") && says(weights));
  CHECK_THAT(output_of("RONDO_TRANSPORT=tcp rondo-run -n 5 --keep-going surviving-training 0 3 4"),
             says("what were ranks 1 2 3 4\n") && says("what were ranks 0 1 3\n") && says(weights));
}

TEST_CASE("rondo-run restarts lost ranks into their job and adds more, and the weights are one process's",
          "[examples]") {
  const std::string output = output_of(R"sh(
    export RONDO_INTERFACE=lo
    await() { timeout 60 sh -c "until [ \$(cat first second | grep -c '$1') -ge $2 ]; do sleep 0.01; done" || exit 9; }
    rank='echo $$ >>pids; exec elastic-training 1000000000'
    touch first second
    rondo-run -n 2 --restart --ticket-file ticket sh -c "$rank" >first 2>&1 & job=$!
    await 'of 2' 2
    kill -KILL $(head -n 1 pids)
    await 'of 2' 4
    cp ticket copy
    rondo-run -n 2 --join copy --restart sh -c "$rank" >second 2>&1 & more=$!
    await 'of 4' 4
    kill -KILL $(tail -n 1 pids)
    await 'of 4' 8
    kill -USR1 $job
    wait $job && wait $more && cmp ticket copy && cat first second >all
    elastic-training $(grep -m 1 -oP 'after \K\d+' all) | tail -n 1 >alone
    echo "$(grep -cFf alone all) same, $(grep -c 'restarted rank . as a newcomer' all) restarted")sh");
  CHECK(output == "4 same, 2 restarted\n");
}

TEST_CASE("the task farm gives one process's answer, also when a worker is killed", "[examples]") {
  const std::string alone = output_of("task-farm");
  CHECK_THAT(alone, says("100 numbers have 471 prime factors"));  // as GNU factor counts them
  CHECK_THAT(output_of(R"sh(
    rondo-run -n 3 --keep-going sh -c 'echo $$ >pid$RONDO_RANK; exec task-farm' & job=$!
    has_worked() { [ -s pid2 ] && [ "$(cut -d ' ' -f 14 /proc/$(cat pid2)/stat)" -ge 5 ]; }
    until has_worked; do sleep 0.005; done
    kill -KILL $(cat pid2)
    wait $job)sh"),
             says("rank 2") && says(alone));
}

}  // namespace test
