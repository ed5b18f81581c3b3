#!/usr/bin/env bash
# Run a command beside a real S3 server on 127.0.0.1, which checks signatures:
#
#     tests/storage/remote/seaweed.sh python -m pytest tests/storage/remote
#
# The command finds the server in FASTLOAD_TEST_S3. The key and the secret are both "test".
set -euo pipefail

prefix=$(cd "$(dirname "$0")/../../.." && pwd)/build/seaweedfs
[ -x "$prefix/bin/weed" ] || micromamba create -q -y -p "$prefix" -c conda-forge seaweedfs

# SeaweedFS takes four ports, and each of them plus 10,000.
port=$(python3 -c '
import contextlib, random, socket
for base in random.sample(range(12000, 22000, 4), 100):
    with contextlib.suppress(OSError):
        for port in [base + i + high for i in range(4) for high in (0, 10000)]:
            socket.create_server(("127.0.0.1", port)).close()
        print(base)
        break')

data=$(mktemp -d)
echo '{"identities": [{"name": "test", "actions": ["Admin"],
  "credentials": [{"accessKey": "test", "secretKey": "test"}]}]}' >"$data/s3.json"
"$prefix/bin/weed" server -dir="$data" -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
  -master.port="$port" -volume.port=$((port + 1)) -filer.port=$((port + 2)) \
  -s3 -s3.port=$((port + 3)) -s3.port.iceberg=0 -s3.config="$data/s3.json" \
  -master.volumeSizeLimitMB=1024 -volume.max=30 \
  -filer.localSocket="$data/filer.sock" -s3.localSocket="$data/s3.sock" >"$data/log" 2>&1 &
server=$!
# Its data is thrown away, so there is no reason to wait for its slow, orderly exit.
trap '{ kill -KILL $server && wait $server; } 2>/dev/null || true; rm -rf "$data"' EXIT

polls=0
until (: <"/dev/tcp/127.0.0.1/$((port + 3))") 2>/dev/null; do
  if ! kill -0 $server 2>/dev/null || ((++polls > 600)); then
    tail -n 20 "$data/log" >&2
    echo "SeaweedFS did not start" >&2
    exit 1
  fi
  sleep 0.2
done

FASTLOAD_TEST_S3=http://127.0.0.1:$((port + 3)) "$@"
