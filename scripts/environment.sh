# Sourced by the other scripts. Makes .venv if need be, installs the project there with the extras in $1, and uses it.
cd "$(dirname "$0")/.."
if [ ! -x .venv/bin/uv ]; then
  # A Mac's own python3 is too old.
  for python in python3 python3.13 python3.12 python3.11 ""; do
    [ -n "$python" ] || { echo "This needs Python 3.11 or later on the PATH." >&2; exit 1; }
    ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || break
  done
  "$python" -m venv --clear .venv
  .venv/bin/python -m pip install --quiet uv
fi
PATH=$PWD/.venv/bin:$PATH
if ! cmp -s pyproject.toml ".venv/installed-$1"; then
  uv pip install --quiet --compile-bytecode --python .venv/bin/python --editable ".[$1]"
  cp pyproject.toml ".venv/installed-$1"
fi
