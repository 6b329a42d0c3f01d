# shellcheck shell=bash
# Runs harrow-kv beside a script. Sourced after common.sh, not run.

kv_pid=
scratch=$(mktemp -d)
trap '[[ -z $kv_pid ]] || kill -KILL "$kv_pid" 2>/dev/null || true; rm -rf "$scratch"' EXIT

# start_kv PROGRAM [OPTION...]: starts it on a free port and sets kv_url. Its output goes to $scratch/kv.out.
start_kv() {
  : >"$scratch/kv.out"
  "$@" --port 0 >"$scratch/kv.out" &
  kv_pid=$!
  local deadline=$((SECONDS + 60))
  until kv_url=$(grep -o 'http://127.0.0.1:[0-9]*' "$scratch/kv.out"); do
    kill -0 "$kv_pid" 2>/dev/null || die "harrow-kv did not start"
    ((SECONDS < deadline)) || die "harrow-kv did not name its port"
    sleep 0.05
  done
}

# stop_kv SIGNAL: fails unless the server then exits cleanly.
stop_kv() {
  local status=0
  kill "-$1" "$kv_pid"
  wait "$kv_pid" || status=$?
  kv_pid=
  ((status == 0)) || die "harrow-kv exited with status $status"
}

# load_kv SECONDS KEYS: fails if any answer is wrong.
load_kv() {
  wrk --threads 2 --connections 16 --timeout 30s --duration "$1s" --script "${root:?}/server/examples/kv/load.lua" \
    "$kv_url" -- "$2"
}
