#!/usr/bin/env bash
# Runs a command beside a throwaway PostgreSQL and SeaweedFS on loopback. Needs root and micromamba.
#
#   interop/backing.sh COMMAND...
set -euo pipefail

kept=$PWD/target/seaweedfs
compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null ||
  apt-get install -y -qq --no-install-recommends postgresql >/dev/null
[[ -x $kept/bin/weed ]] || micromamba create -q -y -p "$kept" -c conda-forge seaweedfs >/dev/null
programs=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
state=$(mktemp -d /var/tmp/skillpen-backing.XXXXXX)
chmod 755 "$state"
install -d -o postgres "$state/postgres"
read -ra ports < <(python3 -c '
import socket
print(*(one.getsockname()[1] for one in [socket.create_server(("127.0.0.1", 0)) for _ in range(9)]))')

pg_ctl="cd / && setpriv --reuid postgres --regid postgres --clear-groups $programs/pg_ctl -s -t 120 -D $state/postgres/data -l $state/postgres/log"
trap 'sh -c "$pg_ctl stop -m immediate" || :; kill -KILL "${weed:-}" || :; wait 2>/dev/null; rm -rf "$state"' EXIT
echo sesame >"$state/password"
# English sorts paths otherwise than bytes do, as most real databases' locales would.
sh -c "$pg_ctl initdb -o '--no-sync -U skillpen --pwfile $state/password -A scram-sha-256 -E UTF8 --locale C --locale-provider icu --icu-locale en'"
sh -c "$pg_ctl start -o '-h 127.0.0.1 -p ${ports[0]} -k $state/postgres -c max_connections=300'"

export AWS_ACCESS_KEY_ID=skillpen AWS_SECRET_ACCESS_KEY=sesame AWS_ENDPOINT_URL=http://127.0.0.1:${ports[1]}
mkdir "$state/weed"
# One bucket is open to all, for a test whose clock is too far off to sign.
cat >"$state/s3.json" <<END
{"identities": [
  {"name": "skillpen", "actions": ["Admin"], "credentials": [{"accessKey": "skillpen", "secretKey": "sesame"}]},
  {"name": "anonymous", "actions": ["Read:open", "Write:open", "List:open"]}]}
END
env -u AWS_ACCESS_KEY_ID "$kept/bin/weed" server -dir "$state/weed" -ip 127.0.0.1 -ip.bind 127.0.0.1 -master.telemetry=false \
  -master.volumeSizeLimitMB 256 -volume.max 64 -volume.minFreeSpace 100MiB -s3 -s3.config "$state/s3.json" -s3.port.iceberg 0 \
  -s3.port "${ports[1]}" -s3.port.grpc "${ports[2]}" -master.port "${ports[3]}" -master.port.grpc "${ports[4]}" \
  -volume.port "${ports[5]}" -volume.port.grpc "${ports[6]}" -filer.port "${ports[7]}" -filer.port.grpc "${ports[8]}" \
  -filer.localSocket "$state/filer.socket" -s3.localSocket "$state/s3.socket" >"$state/weed.log" 2>&1 &
weed=$!
put() {
  curl -fs -o /dev/null --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 -u skillpen:sesame \
    -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' -X PUT "$AWS_ENDPOINT_URL/$1" "${@:2}"
}
until put open; put tests; put tests/ready -H 'Content-Type: text/plain' -d yes; do
  if ! kill -0 "$weed" || ((SECONDS > 600)); then tail "$state/weed.log"; exit 1; fi
  sleep 1
done

export SKILLPEN_TEST_POSTGRES=postgres://skillpen:sesame@127.0.0.1:${ports[0]} SKILLPEN_TEST_BUCKET=s3://tests
export SKILLPEN_TEST_CRASH_POSTGRES="$pg_ctl restart -m immediate"
"$@"
