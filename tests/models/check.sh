#!/usr/bin/env bash
# Checks a model with spin: it must hold as it stands, and fail without each of the guards that its header lists.
#
#   tests/models/check.sh MODEL.pml
set -euo pipefail

model=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  cat report
  echo "${model##*/}: $*"
  exit 1
}

# search OPTIMISATION [-DNAME]: leaves spin's findings in `report`.
search() {
  spin "${@:2}" -a "$model" >report || fail "spin refused the model"
  cc "$1" -w -DSAFETY -DNOFAIR -o pan pan.c
  ./pan -n -m100000 -w22 >report
}

search -O1
grep -q 'errors: 0$' report || fail "the protocol is broken"
if grep -qE 'Search not completed|search depth too small' report; then fail "the search was cut short"; fi
echo "holds in $(awk '/states, stored/ { print $1 }' report) states"

mapfile -t guards < <(sed -n 's/^ \* guard \([A-Z_]*\):.*/\1/p' "$model")
((${#guards[@]})) || fail "it lists no guards"
for guard in "${guards[@]}"; do
  search -O0 "-DWITHOUT_$guard"
  violation=$(grep -m1 -E '^pan:1: (assertion violated|invalid end state)' report) || fail "it holds without $guard"
  echo "without $guard: ${violation#pan:1: }"
done
