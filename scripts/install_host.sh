#!/bin/bash
# Installs this checkout into its own .venv, with Python 3.12 and the pinned versions:
#
#   scripts/install_host.sh tpu     # or cuda; with nothing, for CPUs
#
# Any Python 3 with pip will do to start with: uv fetches 3.12 if the host lacks it.
set -euo pipefail
cd "$(dirname "$0")/.."

python3 -m pip install --quiet --upgrade --target .uv uv
.uv/bin/uv venv --quiet --allow-existing --python 3.12 .venv
# Named, since uv would else prefer an active environment to this one.
.uv/bin/uv pip install --quiet --python .venv/bin/python --constraint constraints/3.12.txt \
  --reinstall-package igsm ".${1:+[$1]}" gcsfs
