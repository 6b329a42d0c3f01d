# shellcheck shell=bash
# Assertions for the checks of whole programs. Sourced after scripts/common.sh, not run.

# expect WANTED COMMAND...: the command succeeds and prints exactly that.
expect() {
  local wanted=$1 got
  shift
  got=$("$@") || die "status $? from: $*"
  [[ $got == "$wanted" ]] || die "wanted '$wanted' but got '$got' from: $*"
}

# expect_failure STATUS TEXT COMMAND...: the command exits with that status, and its errors contain the text.
expect_failure() {
  local wanted=$1 text=$2 errors status=0
  shift 2
  errors=$("$@" 2>&1 >/dev/null) || status=$?
  [[ $status == "$wanted" && $errors == *"$text"* ]] ||
    die "wanted status $wanted and '$text' but got status $status and '$errors' from: $*"
}
