#!/usr/bin/env bash
# Checks of Harrow as .NET's collector. Each proves which collector ran, since a runtime can ignore the library.
#
#   dotnet_test.sh LIBRARY DIRECTORY CHECK [VARIANT]      DIRECTORY holds the compiled tests
set -euo pipefail
source "$(dirname "$0")/../../scripts/common.sh"
source "$root/perf/peers/peers.sh"
source "$root/tests/programs/expect.sh"
library=$1 programs=$2 sources=$root/tests/dotnet
dotnet=$DOTNET_ROOT/dotnet

on_harrow() { DOTNET_GCPath=$library "$dotnet" "$@"; }
directed() { on_harrow "$programs/Directed.dll" harrow "$@"; }

compiles_the_tests() {
  "$root/perf/peers/csbuild" "$programs/Directed.dll" "$sources"/{Check,Directed,Objects,Lifetimes,Control}.cs
  FRAMEWORK=Microsoft.AspNetCore.App "$root/perf/peers/csbuild" "$programs/Server.dll" "$sources"/{Check,Server}.cs
}

refuses_other_runtimes() {
  "$programs/harrow-other-runtime" "$library" 4 5
  expect_failure 1 "only .NET 10 is supported" "$programs/harrow-other-runtime" "$library" 2 3
  expect_failure 1 "has GC interface 5.5, callbacks 5" "$programs/harrow-other-runtime" "$library" 5 5
  expect_failure 1 "has GC interface 5.6, callbacks 4" "$programs/harrow-other-runtime" "$library" 4 6
}

passes_directed_tests() {
  case $1 in
    stock) "$dotnet" "$programs/Directed.dll" stock ;;
    default) directed ;;
    verified) DOTNET_gcServer=1 HARROW_VERIFY=1 HARROW_GEN0_SIZE=256KiB HARROW_HEAP_COUNT=3 HARROW_FORCE=wake_workers directed ;;
    # With the runtime's plainer barrier.
    workstation) DOTNET_gcServer=0 DOTNET_UseGCWriteBarrierCopy=0 DOTNET_TieredCompilation=0 HARROW_VERIFY=1 directed ;;
    forced)
      HARROW_VERIFY=1 HARROW_GEN0_SIZE=256KiB HARROW_FORCE=in_place,no_copy_room,stack_overflow,heap_churn,wake_workers \
        directed Objects Lifetimes
      ;;
    background) DOTNET_gcServer=1 HARROW_VERIFY=1 HARROW_GEN0_SIZE=256KiB HARROW_FORCE=background,evacuate directed Objects Lifetimes ;;
    # Stale words keep objects alive, so only these can hold.
    conservative) DOTNET_gcConservative=1 HARROW_VERIFY=1 HARROW_GEN0_SIZE=256KiB directed Objects ;;
  esac
}

runs_out_of_memory() {
  export DOTNET_GCHeapHardLimit=4000000
  "$dotnet" "$programs/Directed.dll" stock RunsOutOfMemoryAndRecovers
  HARROW_LOG=info directed RunsOutOfMemoryAndRecovers 2>"$scratch/log" || die "$(tail -n 20 "$scratch/log")"
  grep -q "out of memory for .* the limit is 67108864 bytes" "$scratch/log"
}

# expect_settings NAME=VALUE...: of the copy of the tests in $scratch.
expect_settings() {
  local line
  "$dotnet" "$scratch/Directed.dll" harrow PrintsSettings >"$scratch/settings"
  for line; do grep -Fxq "$line" "$scratch/settings" || die "wanted $line in: $(<"$scratch/settings")"; done
}

follows_settings() {
  cp "$programs"/Directed.{dll,runtimeconfig.json} "$scratch"
  DOTNET_GCPath=$library expect_settings ServerGC=True ConcurrentGC=True LOHThreshold=85000
  DOTNET_GCPath=$library DOTNET_gcServer=0 DOTNET_gcConcurrent=0 expect_settings ServerGC=False HeapCount=1 ConcurrentGC=False

  jq --arg library "$library" '.runtimeOptions.configProperties = {"System.GC.Path": $library,
    "System.GC.HeapHardLimit": 209715200, "System.GC.ConserveMemory": 5, "System.GC.NoAffinitize": true,
    "System.GC.DynamicAdaptationMode": 0, "System.GC.LOHThreshold": 100000, "System.GC.HeapCount": 1}' \
    "$programs/Directed.runtimeconfig.json" >"$scratch/Directed.runtimeconfig.json"
  expect_settings GCHeapHardLimit=209715200 GCConserveMem=5 NoAffinitize=True GCDynamicAdaptationMode=0 \
    LOHThreshold=100000 HeapCount=1
  export DOTNET_GCHeapHardLimit=10000000 DOTNET_GCHighMemPercent=50 DOTNET_GCLOHThreshold=0x20000
  expect_settings GCHeapHardLimit=268435456 GCHighMemPercent=80 LOHThreshold=131072
  HARROW_HEAP_HARD_LIMIT=100MiB HARROW_HEAP_COUNT=3 expect_settings GCHeapHardLimit=104857600 HeapCount=3
}

# expect_refusal TEXT NAME=VALUE
expect_refusal() {
  local errors
  ! errors=$(env "$2" DOTNET_GCPath="$library" "$dotnet" "$programs/Directed.dll" harrow PrintsSettings 2>&1) ||
    die "$2 was accepted"
  [[ $errors == *"$1"* ]] || die "wanted '$1' for $2 in: $errors"
}

names_what_is_unsupported() {
  expect_refusal 'GCHeapHardLimit="512' DOTNET_GCHeapHardLimit=200
  expect_refusal 'GCHeapAffinitizeRanges="x" is not allowed' DOTNET_GCHeapAffinitizeRanges=x
  expect_refusal 'HARROW_HEAP_COUNT="0" is not allowed' HARROW_HEAP_COUNT=0
  expect_refusal 'must be at least 85000' HARROW_LOH_THRESHOLD=8KiB
  expect_failure 0 "changing GCHeapHardLimit is not supported" directed RefusesANewLimit
  expect_failure 0 "heap dumps and profiler heap walks are not supported" directed SurvivesAHeapDump
}

runs_roslyn() {
  local copy references=("$DOTNET_ROOT"/packs/Microsoft.NETCore.App.Ref/*/ref/net*/*.dll)
  for copy in {1..12}; do
    sed "s/^namespace .*;/namespace Copy$copy;/" "$root/perf/peers/Workloads.cs" >"$scratch/Copy$copy.cs"
  done
  local compile=("$DOTNET_ROOT"/sdk/*/Roslyn/bincore/csc.dll -nologo -optimize+ -unsafe -deterministic -target:library
    "${references[@]/#/-r:}" "$scratch"/Copy*.cs)
  mkdir "$scratch"/{stock,harrow}
  "$dotnet" "${compile[@]}" -out:"$scratch/stock/Large.dll"
  HARROW_LOG=info HARROW_GEN0_SIZE=512KiB on_harrow "${compile[@]}" -out:"$scratch/harrow/Large.dll" 2>"$scratch/log" ||
    die "$(tail -n 20 "$scratch/log")"
  cmp "$scratch"/{stock,harrow}/Large.dll
  (($(grep -c 'harrow.* gen[012]' "$scratch/log") >= 100)) || die "too few collections: $(tail -n 5 "$scratch/log")"
}

serves_http() {
  local url right wrong requests=0 collections=0
  mkfifo "$scratch/url"
  DOTNET_GCPath=$library DOTNET_gcServer=1 HARROW_GEN0_SIZE=256KiB timeout 280 "$dotnet" "$programs/Server.dll" >"$scratch/url" &
  server=$!
  read -r url <"$scratch/url" || die "the server did not start"
  # A slow machine is loaded for longer.
  while ((requests < 10000 || collections < 300)); do
    read -r _ right wrong < <(wrk -t1 -c16 -d2s --timeout 60s -s "$sources/load.lua" "$url" | grep '^checked ')
    ((wrong == 0)) || die "$wrong answers were wrong or missing"
    requests=$((requests + right))
    collections=$(curl --disable --silent --show-error --fail --noproxy '*' "$url/collections")
  done
  echo "$requests right answers over $collections collections"
  kill "$server"
  wait "$server"
  server=
}

if [[ $3 != refuses_other_runtimes ]] && ! has_dotnet; then
  echo "Skipped: there is no .NET SDK. scripts/install-dotnet installs it."
  exit 77
fi
scratch=$(mktemp -d) server=
trap '[[ -z $server ]] || kill "$server"; rm -rf "$scratch"' EXIT
"${@:3}"
