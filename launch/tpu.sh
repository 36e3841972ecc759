#!/bin/bash
# Trains on a Cloud TPU Spot slice, and makes a new slice after each preemption. Run it from a
# checkout, on a machine that stays up and has gcloud:
#
#   ZONE=us-west4-a TYPE=v5litepod-32 RUNTIME=v2-alpha-tpuv5-lite launch/tpu.sh \
#       --config audioset:32 --workdir gs://BUCKET/run --config.data.path=gs://BUCKET/prepared
#
# The slices run the checkout's last commit. The slice is deleted when this script ends.
set -euo pipefail
: "${ZONE:?}" "${TYPE:?}" "${RUNTIME:?}"
name=${NAME:-mast-jax-$RANDOM}
pause=${POLL_SECONDS:-60}
if [[ " $* " != *\ --workdir[\ =]gs://* ]]; then
    echo "--workdir must be on gs://, because a preempted slice loses its disks" >&2
    exit 2
fi

queue() { gcloud compute tpus queued-resources "$1" "$name" --zone="$ZONE" "${@:2}"; }
state() { queue describe --format='value(state.state)'; }
everywhere() { gcloud compute tpus tpu-vm "$@" --zone="$ZONE" --worker=all; }
release() { [ -z "${held:-}" ] || queue delete --force --quiet; held=; }

source=$(mktemp)
trap 'rm -f "$source"; release' EXIT
git -C "$(dirname "$0")/.." archive --format=tar HEAD >"$source"
run="set -e; mkdir -p mast-jax; tar -xf mast-jax.tar -C mast-jax; cd mast-jax
python3 -m pip install -q uv; python3 -m uv venv -q --allow-existing --python 3.12
python3 -m uv pip install -q --python .venv -c constraints.txt '.[tpu]'
.venv/bin/python -m mast_jax.main --tpu-pod $(printf '%q ' "$@")"

while true; do
    queue create --node-id="$name" --accelerator-type="$TYPE" --runtime-version="$RUNTIME" --spot
    held=yes
    until [[ $(state) =~ ^(ACTIVE|FAILED|SUSPEND) ]]; do sleep "$pause"; done
    if everywhere scp "$source" "$name:mast-jax.tar" && everywhere ssh "$name" --command="$run"; then
        exit 0
    fi
    sleep $((3 * pause)) # The state lags behind a preemption.
    if [[ $(state) != SUSPEND* ]]; then
        echo "The run failed, and not by preemption" >&2
        exit 1
    fi
    release
done
