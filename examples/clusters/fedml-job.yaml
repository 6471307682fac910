# Change the secret and the resources, then: fedml launch fedml-job.yaml
# The machines must reach each other directly, so a job in Docker needs the host's network.
workspace: ../.. # the source tree
job_type: train

bootstrap: |
  apt-get update
  apt-get install -y g++ cmake make libcli11-dev nlohmann-json3-dev
  cmake -S . -B /tmp/rondo-build
  cmake --build /tmp/rondo-build --parallel 4
  cmake --install /tmp/rondo-build --prefix "$HOME/.local"

# FedML runs this once on each machine.
job: |
  export PATH="$HOME/.local/bin:$PATH" RONDO_SECRET=change-me
  rondo-run -n 2 rondo-doctor

computing:
  minimum_num_gpus: 4
  resource_type: A100-80G
  maximum_cost_per_hour: $10
