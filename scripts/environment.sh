# Sourced by the other scripts. Makes .venv if need be, installs the project there with the extras in $1, and uses it.
cd "$(dirname "$0")/.."
if [ ! -x .venv/bin/uv ]; then
  python3 -m venv .venv
  .venv/bin/python -m pip install --quiet uv
fi
PATH=$PWD/.venv/bin:$PATH
if ! cmp -s pyproject.toml ".venv/installed-$1"; then
  uv pip install --quiet --compile-bytecode --python .venv/bin/python --editable ".[$1]"
  cp pyproject.toml ".venv/installed-$1"
fi
