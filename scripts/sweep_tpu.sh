#!/bin/bash
# Installs this checkout's HEAD on every host of an existing TPU slice, and starts a sweep there:
#
#   scripts/sweep_tpu.sh NAME ZONE --config=depth_width:paper --workdir=gs://BUCKET/paper
#
# Add --index=I for one cell. Several slices may also share one --workdir with no --index: each
# takes the cells that are free. After a preemption, create the slice again and repeat the command.
set -euo pipefail

if [ $# -lt 3 ]; then
  echo "usage: $0 NAME ZONE --config=SWEEP --workdir=gs://BUCKET/PATH [flags of igsm sweep]" >&2
  exit 2
fi
name=$1 zone=$2
shift 2
on_all() { gcloud compute tpus tpu-vm ssh "$name" --zone="$zone" --worker=all --command="$1"; }

folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
git -C "$(dirname "$0")/.." archive --prefix=igsm/ -o "$folder/igsm.tar" HEAD
gcloud compute tpus tpu-vm scp "$folder/igsm.tar" "$name": --zone="$zone" --worker=all
on_all 'tar xf igsm.tar && igsm/scripts/install_host.sh tpu'

# %q keeps each flag one word of plain text for the remote shell.
on_all "cd igsm || exit; nohup .venv/bin/igsm sweep --distributed $(printf '%q ' "$@") \
  < /dev/null >> sweep.log 2>&1 &"
echo "Started. Follow it with igsm status on the --workdir, or in igsm/sweep.log on the hosts."
