#!/bin/sh
# Installs a browser, and builds the JupyterLab extension with its checkers. npm comes with the `test` extra.
set -eu
cd "$(dirname "$0")/../../labextension"
PATH=$PWD/../.venv/bin:$PATH

if ! command -v chromium >/dev/null; then
  apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends chromium fonts-dejavu-core
fi
npm ci --loglevel=error
npm run --silent build
