# shellcheck shell=bash disable=SC2154  # $tools comes from setup.sh
# For cmake/dev: the two versions of torch that the back end is tested with, and the slow checks of it.

newest_torch=('torch==2.16.*' 'transformers==5.27.*' 'accelerate==1.16.*' 'lightning==2.6.*' 'deepspeed==0.20.*' 'jax==0.12.*'
  expecttest ninja numpy pytest)
# torchft 0.2 imports a class that the newest OpenTelemetry no longer has.
newest_torch+=('torchft==0.2.*' 'opentelemetry-sdk==1.39.*' 'opentelemetry-exporter-otlp-proto-http==1.39.*')

# conda-forge does not have the newest torch. The recipes' language model comes with it.
need_newest_torch() (
  need_tools torch-newest
  export_pip_settings
  local home=$tools/torch-newest
  if [[ ! -e $home/.from-pip || $(<"$home/.from-pip") != "${newest_torch[*]}" ]]; then
    echo "Installing with pip, into $home: ${newest_torch[*]}" >&2
    DS_BUILD_OPS=0 "$home/bin/python" -m pip install --no-compile "${newest_torch[@]}"
    echo "${newest_torch[*]}" >"$home/.from-pip"
  fi
  [[ ! -e $tools/language-model/.complete ]] || return 0
  "$home/bin/hf" download --quiet HuggingFaceTB/SmolLM2-135M-Instruct --local-dir "$tools/language-model" \
    config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json >/dev/null
  touch "$tools/language-model/.complete"
)

# with_torch newest|oldest COMMAND..., with that environment's programs and the installed package.
with_torch() {
  local site=$PWD/build/frameworks/site
  [[ $1 == newest ]] || site+=-3.10
  PATH=$tools/torch-$1/bin:$PWD/build/default/bin:$PATH PYTHONPATH=$site XDG_CACHE_HOME=$tools/../torch-tests \
    PYTHONPYCACHEPREFIX=$PWD/build/frameworks/bytecode OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo HF_HUB_OFFLINE=1 "${@:2}"
}

# Compiles the back end for both versions, as their first use would, and the tests' emulated device.
build_for_torch() {
  local version
  for version in newest oldest; do with_torch $version python -c 'from rondo.torch._build import extension; extension()'; done
  with_torch newest python -c 'import subprocess, sys, rondo.torch._build as b; subprocess.run([*b.compile_command(*sys.argv[1:]), "-O0"], check=True)' \
    tests/integration/frameworks/emulated_device.cpp build/frameworks/emulated_device.so
}

prepare_torch_suite() { prepare_frameworks; }

# All of torch's own tests, of which some need just 4 ranks and some 8. Then each recipe, which must give Gloo's loss.
check_torch_suite() {
  local ranks script switch losses examples=$PWD/examples/pytorch
  for ranks in 4 8; do
    for switch in 0 1; do
      RONDO_REPLACE_GLOO=$switch with_torch newest in_own_network python tests/integration/frameworks/programs/torch_suite.py \
        --ranks $ranks 2>build/frameworks/suite.log || refuse "some of torch's tests failed; see build/frameworks/suite.log"
    done
  done
  for script in "$examples"/with_*.py; do
    losses=$(for switch in 0 1; do
      RONDO_REPLACE_GLOO=$switch with_torch newest in_own_network torchrun --nproc-per-node 2 "$script" 2>&1 | grep -a '^final loss'
    done)
    [[ $(uniq -d <<<"$losses") ]] || refuse "$script gives on Gloo and on rondo: $losses"
  done
}
