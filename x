#!/usr/bin/env bash
# Runs the demo, the tests or the benchmarks, or makes packages, on Debian 12, first installing whatever that needs.
set -euo pipefail
cd "$(dirname "$0")"

usage() {
  echo "usage: ./x demo [--cluster] | test [--full] | bench [ROW...] [--help] | package" >&2
  exit 2
}

target=${CARGO_TARGET_DIR:-target}
phasemill=$target/release/phasemill
optimised=$target/optimised/phasemill
venv=$target/venv
# g++ also brings libstdc++'s headers, which clang needs for C++ programs, and postgresql brings psql.
to_run=(gcc g++ llvm-22-dev zlib1g-dev libzstd-dev clang-22 postgresql)
to_measure=("${to_run[@]}" rabbitmq-server llvm-22 lld-22 csmith libcsmith-dev libstb-dev make iproute2 python3-venv)
to_test=("${to_measure[@]}" procps xz-utils bzip2 zstd zip openssl util-linux mount pocl-opencl-icd python3-pyopencl)
to_test+=(chromium chromium-driver fonts-dejavu-core)
to_optimise=(bolt-22 libbolt-22-dev llvm-22)
for_images=(buildah curl debootstrap runc)
for_compilergym=(libtinfo5)
linters=(ruff==0.17.8 mypy==2.5.0)

# Everything here starts private servers, and must not find a real cluster instead.
unset PHASEMILL_DATABASE_URL PHASEMILL_AMQP_URL

apt_install() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" sh -ec '
    # While this file exists, installing a server does not start it.
    policy=/usr/sbin/policy-rc.d
    if [ ! -e $policy ]; then
      trap "rm -f $policy" EXIT
      trap "exit 1" HUP INT TERM
      printf "#!/bin/sh\nexit 101\n" >$policy && chmod +x $policy
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"' sh "$@" >&2
}

need() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "installing ${missing[*]}" >&2
  apt_install "${missing[@]}"
}

# Slim images tell dpkg to leave out /usr/share/doc.
need_zlib_examples() {
  [[ -e /usr/share/doc/zlib1g-dev/examples/enough.c ]] ||
    apt_install --reinstall -o 'Dpkg::Options::=--path-include=/usr/share/doc/zlib1g-dev/*' zlib1g-dev
}

build() { cargo build --release --locked --workspace; }

build_optimised() {
  need "${to_optimise[@]}"
  build
  [[ $optimised -nt $phasemill && $optimised -nt deploy/optimise.sh ]] || deploy/optimise.sh "$phasemill" "$optimised"
}

show() {
  printf '\n$ phasemill'
  for word; do [[ $word == *' '* ]] && printf ' "%s"' "$word" || printf ' %s' "$word"; done
  echo
  "$phasemill" "$@"
}

start_cluster() {
  local line
  exec {urls}< <(exec "$phasemill" up)
  up=$!
  until [[ -v PHASEMILL_AMQP_URL ]]; do
    read -r -u "$urls" line || exit 1
    export "${line#export }"
  done
}

end_demo() {
  if [[ -n $up ]]; then
    kill "$up" 2>/dev/null || true
    wait "$up" || true
  fi
  rm -rf "$PHASEMILL_HOME"
}

run_demo() {
  need "${to_run[@]}" ${1:+rabbitmq-server}
  build
  up=
  PHASEMILL_HOME=$(mktemp -d)
  export PHASEMILL_HOME
  trap end_demo EXIT
  [[ -z $1 ]] || start_cluster
  show run builtin --name demo --episodes 10
  show sql "SELECT action, count(*) AS steps, round(avg(reward)::numeric, 4) AS mean_reward
    FROM steps GROUP BY action ORDER BY mean_reward DESC NULLS LAST LIMIT 5"
  show sql "SELECT step, action, changed, cost_before, cost_after
    FROM steps WHERE program = 'n-body' AND episode = 0 ORDER BY step"
}

# The package is installed in place, so only a change to what it needs, or a move, installs it again.
need_python() {
  local wanted
  wanted=$(echo "$PWD ${linters[*]}" && cat python/pyproject.toml python/tests/requirements.txt)
  [[ $(cat "$venv/installed" 2>/dev/null) == "$wanted" ]] && "$venv/bin/mypy" -V &>/dev/null && return
  echo "installing Python packages in $venv" >&2
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install -q --disable-pip-version-check "${linters[@]}" -e './python[test]' \
    -r python/tests/requirements.txt >&2
  echo "$wanted" >"$venv/installed"
}

lint_python() {
  "$venv/bin/ruff" check --no-cache
  "$venv/bin/ruff" format --check --no-cache
  "$venv/bin/mypy" --strict --cache-dir "$target/mypy"
}

run_tests() {
  need "${to_test[@]}" ${1:+"${for_compilergym[@]}" "${for_images[@]}"}
  need_zlib_examples
  need_python
  [[ -z $1 ]] || bench/peers/setup.sh "$target/peers"
  cargo fmt --all --check
  cargo clippy --release --locked --workspace --all-targets -- -D warnings
  lint_python
  local tested=$phasemill
  if [[ -n $1 ]]; then
    build_optimised
    tested=$optimised
  fi
  cargo test --release --locked --workspace --no-run
  PHASEMILL_BINARY=$(realpath "$tested")
  export PHASEMILL_BINARY
  # Many tests mostly wait for servers, so more run at once than there are cores.
  "$venv/bin/pytest" -q -p no:cacheprovider python &>"$target/pytest.log" &
  local failed=0
  RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 2))} cargo test --release --locked --workspace || failed=1
  wait $! || failed=1
  cat "$target/pytest.log"
  ((!failed)) || exit 1
  if [[ -n $1 ]]; then
    python3 -m bench.check_features
    python3 -m bench faults --fraction 0.1
    deploy/test/prepare.sh "$target/deploy"
    cargo test --release --locked --workspace --test e2e -- --ignored deploy::
  fi
}

run_bench() {
  need "${to_measure[@]}" "${for_compilergym[@]}" libclang-rt-22-dev
  need_zlib_examples
  need_python
  build_optimised
  exec python3 -m bench "$@"
}

make_packages() {
  need "${to_run[@]}" python3-venv
  need_python
  build_optimised
  "$venv/bin/pip" wheel -q --disable-pip-version-check --no-deps -w "$target/dist" ./python >&2
  deploy/package.sh "$optimised" "$target/release/libphasemill_preload.so" "$target/dist"
  echo "$target"/dist/*.whl
}

case "$*" in
  demo | "demo --cluster") run_demo "${2-}" ;;
  test | "test --full") run_tests "${2-}" ;;
  bench | "bench "*) run_bench "${@:2}" ;;
  package) make_packages ;;
  *) usage ;;
esac
