# shellcheck shell=bash disable=SC2154  # the package lists and $jobs come from setup.sh
# For cmake/dev: formatting, the linters but for clang-tidy, and what a compiler alone can tell of the headers.

lint_packages=(clang-format-19 shellcheck python3-venv)
interface_packages=(clang-19 python3-clang-19 python3-pytest libmpich-dev libeigen3-dev pkgconf)

sources() { find include examples bench tests cmake -type f -name "$1" | sort; }
cpp_files() { sources '*.[ch]pp' && sources '*.[ch]'; }
python_files() { sources '*.py' && sources '*.pyi'; }

python_tools() {
  need "${lint_packages[@]}"
  [[ -x build/python/bin/mypy ]] && return
  echo "Installing ruff, mypy and what they read with pip, into build/python" >&2
  /usr/bin/python3 -m venv build/python
  build/python/bin/pip install --quiet --no-compile 'ruff==0.14.*' 'mypy==1.18.*' 'numpy==2.3.*' 'matplotlib==3.10.*' 'nanobind==3.*'
}

format() {
  python_tools
  cpp_files | xargs clang-format-19 -i
  python_files | xargs build/python/bin/ruff format --quiet
}

prepare_format() {
  need "${lint_packages[@]}"
  cpp_files | xargs clang-format-19 --dry-run -Werror
}

prepare_scripts() {
  python_tools
  shellcheck --external-sources cmake/dev cmake/dev.d/*.sh .ci/run tests/{support,gpu,verbs}/*.sh \
    examples/clusters/*.{sh,sbatch}
  python_files | xargs build/python/bin/ruff check
  python_files | xargs build/python/bin/ruff format --check
  python_files | grep -v '^tests/' | xargs build/python/bin/mypy
}

prepare_interface() {
  need "${test_packages[@]}" "${interface_packages[@]}"
  build default-strict every-name
  /usr/bin/python3 -B -m pytest -q -p no:cacheprovider tests/interface
}
