#!/bin/sh
# Installs the test cluster, and the wheels that a pod with no packages boots from.
# Run it as root, after the project is installed: PYTHON names the tests' interpreter, whose versions the wheels match.
set -eu
cd "$(dirname "$0")/../.."
python=${PYTHON:-.venv/bin/python}

apt-get -qq update
DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends iproute2 jq nftables openssl
tests/kubernetes/cluster.sh install

versions=$(mktemp)
trap 'rm "$versions"' EXIT
"$python" -m pip list --format freeze --exclude-editable >"$versions"
runtime=$("$python" -c 'from acc_jupyter.providers.boot import RUNTIME_PACKAGES; print(*RUNTIME_PACKAGES)')
# shellcheck disable=SC2086 # a list of names
"$python" -m pip download --quiet --only-binary :all: --constraint "$versions" \
  --dest "${TEST_CLUSTER_TOOLS:-/var/cache/acc-test-cluster}/wheels" $runtime uv jax flax optax scikit-learn matplotlib
