#!/usr/bin/env bash
# Checks of harrow-kv, through HTTP.
#
#   kv_test.sh PROGRAM CHECK
set -euo pipefail
source "$(dirname "$0")/../../scripts/common.sh"
source "$root/scripts/kv.sh"
source "$root/tests/programs/expect.sh"
kv=$1

fetch() { curl --disable --silent --show-error --noproxy '*' --max-time 60 "$@"; }

# status METHOD KEY [CURL_OPTION...]: prints the status of the answer, whose body goes to $scratch/body.
status() {
  local method=$1 key=$2
  shift 2
  fetch -X "$method" -o "$scratch/body" -w '%{http_code}' "$@" "$kv_url/kv/$key"
}

# expect_value KEY FILE
expect_value() {
  expect 200 status GET "$1"
  cmp "$2" "$scratch/body"
}

# The load overwrites and deletes its own keys. Others are stored beforehand, and must last through it all.
survives_load() {
  local keys=2000 kept=300 i requests=0
  HARROW_GEN0_SIZE=1MiB HARROW_HEAP_COUNT=2 start_kv "$kv"
  mkdir "$scratch/kept" "$scratch/read"
  for ((i = 1; i <= kept; i++)); do seq "$i" $((i * (i % 50 ? 3 : 400))) >"$scratch/kept/kept$i"; done
  fetch --fail -T "$scratch/kept/kept[1-$kept]" "$kv_url/kv/"

  # A slow build is loaded for longer, until it has had enough to collect.
  while ((requests < 5000)); do
    load_kv 2 $keys | tee "$scratch/wrk.out"
    requests=$((requests + $(awk '/requests in/ { print $1 }' "$scratch/wrk.out")))
  done

  fetch --fail -o "$scratch/read/kept#1" "$kv_url/kv/kept[1-$kept]"
  diff -rq "$scratch/kept" "$scratch/read"
  fetch -w '\t%{http_code}\t%{url}\n' "$kv_url/kv/key[1-$keys]" | awk -F '\t' -v keys=$keys '
    $2 == 404 { answers++ }
    $2 == 200 {
      answers++; stored++
      key = $3; sub(/.*\//, "", key)
      count = split($1, units, ";") - 1
      good = index(units[1], key " " count " ") == 1 && units[count + 1] == ""
      for (i = 2; i <= count; i++) good = good && units[i] == units[1]
      if (!good) { print "the value of " key " is damaged"; damaged++ }
    }
    END { print stored " values stored"; exit damaged || answers != keys || stored < keys / 4 }'

  stop_kv INT
  cat "$scratch/kv.out"
  (($(awk '/^collections:/ { print $2 }' "$scratch/kv.out") >= 2)) || die "the load caused too few collections"
}

keeps_any_bytes() {
  local byte key=
  start_kv "$kv"
  for byte in {0..255}; do
    key+=$(printf '%%%02X' "$byte")
    printf '%b' "\\x${key: -2}"
  done >"$scratch/bytes"
  expect 404 status GET "$key"
  expect 201 status PUT "$key" --data-binary "@$scratch/bytes"
  expect_value "$key" "$scratch/bytes"
  expect 404 status GET "${key%\%FF}"

  # One key has many spellings.
  expect 201 status PUT 'a%2Fb+%63' --data-binary first
  expect 204 status PUT 'a/b%2Bc' --data-binary second -H 'Transfer-Encoding: chunked'
  expect second fetch "$kv_url/kv/a/b+c"
  expect 204 status DELETE a/b+c
  expect 404 status DELETE a/b+c
  expect 404 status GET a/b+c

  expect 201 status PUT empty
  expect 200 status GET empty
  expect "" fetch "$kv_url/kv/empty"

  key=$(printf 'k%.0s' {1..1024})
  head -c 1048576 /dev/urandom >"$scratch/longest"
  expect 201 status PUT "$key" --data-binary "@$scratch/longest"
  expect_value "$key" "$scratch/longest"
  stop_kv TERM
}

refuses_bad_requests() {
  local connection
  start_kv "$kv"
  expect 201 status PUT key --data-binary kept
  head -c 1048577 /dev/zero >"$scratch/long"
  expect 413 status PUT key --data-binary "@$scratch/long" -H 'Expect: 100-continue' --expect100-timeout 60
  gzip "$scratch/long"
  expect 413 status PUT key --data-binary "@$scratch/long.gz" -H 'Content-Encoding: gzip'
  expect 414 status PUT "$(printf 'k%.0s' {1..1025})"
  expect 400 status PUT ""
  expect 400 status PUT key -H 'Content-Length: some'
  expect 404 status GET absent -H 'Range: bytes=100-200'
  expect 405 status POST key
  expect 415 status PUT key -H 'Content-Type: multipart/form-data; boundary=x'
  expect "the only paths are /kv/KEY and /metrics" fetch "$kv_url/"

  # The answer comes before the body is complete, and what there is of the body is not taken for a request.
  printf 'PUT /kv/key HTTP/1.1\r\nContent-Length: 9000000000\r\n\r\n' >"$scratch/head"
  exec {connection}<>"/dev/tcp/127.0.0.1/${kv_url##*:}"
  cat "$scratch/head" >&"$connection"
  expect "HTTP/1.1 413" head -c 12 <&"$connection"
  (printf 'DELETE /kv/key HTTP/1.1\r\n\r\n' >&"$connection") || true # The server may have hung up already.
  cat <&"$connection" >/dev/null 2>&1 || true

  expect kept fetch "$kv_url/kv/key"
  stop_kv TERM
}

outlives_a_full_heap() {
  local stored code
  HARROW_HEAP_HARD_LIMIT=64MiB start_kv "$kv"
  head -c 1000000 /dev/urandom >"$scratch/value"
  for ((stored = 0; stored < 100; stored++)); do
    code=$(status PUT "key$stored" --data-binary "@$scratch/value")
    [[ $code == 201 ]] || break
  done
  [[ $code == 507 ]] || die "wanted 507 but got $code after $stored values"
  ((stored >= 16)) || die "only $stored values fitted"
  expect 404 status GET "key$stored"
  while ((stored--)); do
    expect_value "key$stored" "$scratch/value"
    expect 204 status DELETE "key$stored"
  done
  expect 201 status PUT again --data-binary "@$scratch/value"
  expect_value again "$scratch/value"
  stop_kv TERM
}

explains_a_failed_start() {
  start_kv "$kv"
  expect_failure 1 "${kv_url#http://}: Address already in use" timeout 30 "$kv" --port "${kv_url##*:}"
  stop_kv TERM
  expect_failure 2 --port "$kv" --port 65536
  expect_failure 1 HARROW_GEN0_SIZE env HARROW_GEN0_SIZE=plenty timeout 30 "$kv" --port 0
}

"$2"
