#!/bin/sh
# What the tests of file_mounts and conda need: bucket servers, FUSE, and a conda channel and wheels for hosts that
# have no network. Run it as root.
set -eu
cd "$(dirname "$0")/../.."
python=${PYTHON:-.venv/bin/python}
folder=${TEST_STORAGE_TOOLS:-/var/cache/acc-test-storage}
requirements=examples/tpu_digits/requirements.txt

if ! command -v fusermount3 >/dev/null || ! command -v jq >/dev/null; then
  apt-get -qq update
  DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends fuse3 jq
fi
rattler=$("$python" -c 'from acc_jupyter.remote.tools.install import RATTLER; print(RATTLER)')
version=$(echo "$rattler" | cat - .ci/install.d/storage.sh $requirements | cksum)
[ "$(cat "$folder/complete" 2>/dev/null)" != "$version" ] || exit 0
rm -rf "$folder"
mkdir -p "$folder"

forge="-q -y --override-channels -c conda-forge"
# shellcheck disable=SC2086 # lists of words
micromamba create $forge -p "$folder/programs" minio-server rclone
# shellcheck disable=SC2086
CONDA_PKGS_DIRS=$folder/downloads micromamba create $forge --download-only -p "$folder/unused" \
  conda python=3.11 pip rclone gcsfuse git
channel=$folder/channels/conda-forge
find "$folder/downloads" -path '*/info/repodata_record.json' -exec cat {} + >"$folder/downloads/records"
for subdir in $(jq -r .subdir "$folder/downloads/records" | sort -u); do
  mkdir -p "$channel/$subdir"
  jq -s --arg subdir "$subdir" '
    def index($suffix): map(select(.subdir == $subdir and (.fn | endswith($suffix))) | {(.fn): del(.url, .channel, .fn)}) | add // {};
    {info: {$subdir}, packages: index(".tar.bz2"), "packages.conda": index(".conda")}' \
    "$folder/downloads/records" >"$channel/$subdir/repodata.json"
  jq -r '.packages + ."packages.conda" | keys[]' "$channel/$subdir/repodata.json" | while read -r file; do
    find "$folder/downloads" -name "$file" -exec mv {} "$channel/$subdir" \;
  done
done
rm -rf "$folder/downloads" "$folder/unused"

download="$python -m pip download --quiet --only-binary :all: --dest $folder/wheels"
$download uv "$rattler"
# shellcheck disable=SC2046
$download --python-version 3.11 requests $(sed 's/\[tpu\]//' $requirements)
# An empty libtpu satisfies pip. The real one would ask a cloud's metadata server for its chips.
"$python" - "$folder/wheels" <<'END'
import pathlib, re, sys, zipfile
wheels = pathlib.Path(sys.argv[1])
with zipfile.ZipFile(next(wheels.glob("jax-*.whl"))) as jax:
    metadata = jax.read(next(name for name in jax.namelist() if name.endswith("/METADATA"))).decode()
version = re.search(r"libtpu==([0-9.]*[0-9])", metadata)[1]
with zipfile.ZipFile(wheels / f"libtpu-{version}-py3-none-any.whl", "w") as wheel:
    info = f"libtpu-{version}.dist-info"
    wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: libtpu\nVersion: {version}\n")
    wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
    wheel.writestr(f"{info}/RECORD", "")
END
"$python" -m pip install --quiet --target "$folder/emulator" gcp-storage-emulator
chmod -R a+rX "$folder"
echo "$version" >"$folder/complete"
