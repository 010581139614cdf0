# Finds or builds the runtime's Python on a host, then becomes that host's supervisor.
#
#   ACC_RANK=0 ACC_HEAD=<head's address> sh FOLDER/code/acc_jupyter/remote/boot.sh FOLDER
#
# FOLDER holds the unpacked bundle and the file `key`. ACC_PYTHON names an interpreter to try first.
set -u
folder=$1
fail() {
  {
    echo "$1 The notebook has Python $minor and $(grep '^ray==' "$folder/requirements.txt")."
    grep ' is Python ' "$folder/misfits.log" | sort -u
    echo "Use an image with those versions, or let the host reach a package index."
    tail -n 15 "$folder/boot.log"
  } >"$folder/ended.new" 2>/dev/null
  mv "$folder/ended.new" "$folder/ended"
  exit 1
}
read -r minor <"$folder/python-version"
fits() { "$1" "$folder/code/acc_jupyter/remote/fits.py" "$folder" 2>>"$folder/misfits.log"; }

python=
for candidate in "${ACC_PYTHON:-}" "$folder/runtime/bin/python" "python$minor" python3; do
  if [ -n "$candidate" ] && fits "$candidate"; then
    python=$candidate
    break
  fi
done

if [ -z "$python" ]; then
  echo "acc: installing Python $minor and Ray"
  # uv reads none of pip's variables, and a mirror is usually set up for pip alone.
  [ -z "${PIP_INDEX_URL:-}" ] || export UV_DEFAULT_INDEX="${UV_DEFAULT_INDEX:-$PIP_INDEX_URL}"
  [ -z "${PIP_EXTRA_INDEX_URL:-}" ] || export UV_INDEX="${UV_INDEX:-$PIP_EXTRA_INDEX_URL}"
  [ -z "${PIP_FIND_LINKS:-}" ] || export UV_FIND_LINKS="${UV_FIND_LINKS:-$PIP_FIND_LINKS}"
  PATH=$PATH:$folder/uv/bin
  {
    command -v uv || python3 -m pip install --quiet --target "$folder/uv" uv ||
      curl -LsSf https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL="$folder/uv/bin" sh
  } >"$folder/boot.log" 2>&1
  command -v uv >/dev/null || fail "This host has no Python $minor with Ray, and uv could not be installed."
  export UV_CACHE_DIR="${UV_CACHE_DIR:-$folder/uv/cache}" UV_PYTHON_INSTALL_DIR="$folder/uv/python"
  python=$folder/runtime/bin/python
  {
    uv venv --quiet --clear --no-project --python "$minor" "$folder/runtime" &&
      uv pip install --quiet ${PIP_NO_INDEX:+--no-index} --python "$python" -r "$folder/requirements.txt"
  } >"$folder/boot.log" 2>&1 || fail "Python $minor and Ray could not be installed on this host."
fi
exec "$python" -P "$folder/code/run.py" supervisor.main "$folder"
