"""Fuzzes the spec reader. With atheris installed: `python -m tests.fuzz_spec -max_total_time=240`."""

import contextlib
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(include=["acc_jupyter"]) if __name__ == "__main__" else contextlib.nullcontext():
    from acc_jupyter.errors import SpecError
    from acc_jupyter.spec import load, loader

KEYS = [
    *loader.KEYS,
    *("pod_config", "source", "mode", "store", "idle_minutes", "hook", "wait_for", "multi_host", "kueue", "url", "<<"),
]
WORDS = [
    *("", "~", "0", "1", "-1", "1e999", ".nan", "0x_", "no", "1:30", "&a x", "*a", "${X}", "${X:-y}", "'\\0'", "'\\n'"),
    *("v6e-8", "H100:8", "T4:0.5", "80GB+", "gpu/x", "2x4", "gcp", "'*/us-east-1'", "gs://b", "/x", "~x", "-r x"),
]
SEEDS = [
    "resources:\n  accelerators: tpu-v4-16\n  topology: 2x2x2\n  accelerator_args: {multi_host: true}\n  cloud: gcp\n",
    "ordered:\n- &a {gpus: 'L4:0.5', zone: us-east-1a, cpus: 4+}\n- {<<: *a, gpus: {80GB+: 2}, memory: 1TB}\n",
    "name: all\n---\ninfra: aws\nimage_id: {us-east-1: ami-1}\naccelerators: [inf2, A100-MIG-1g.5gb]\n",
    "envs: {A: '${B:-1}', C: '${A}'}\nsecrets: {S: s}\nname: x-$C\nnum_nodes: ${A}\nlabels: {a: b}\n",
    "workdir: .\nfile_mounts:\n  /a: gs://b/c\n  /b: {name: n, store: s3, mode: MOUNT}\nvolumes: {/v: claim}\n",
    "pip: ['jax[tpu]>=0.9; os_name==\"posix\"', -e .]\nworkdir: {url: u, ref: r}\nsetup: |\n  a\nrun: b\n",
    "autostop: {idle_minutes: 1h30m, down: yes, hook: h}\ntime_limit: 2d\nbudget: $1.50\ndisk_size: 1.5GB\n",
    "config:\n  kubernetes: {pod_config: {a: [1, 0x1, 1.5, no]}, kueue: {queue: q}}\n  gcp: {vpc_name: v}\n",
]


def check(source):
    """Any input gives a spec or a SpecError of two lines."""
    try:
        spec = load(source)
        load(spec, overrides={"name": "again"})
    except SpecError as error:
        assert len(str(error).splitlines()) == 2
        return None
    return spec


def main():
    with tempfile.TemporaryDirectory() as folder:
        (corpus := Path(folder, "corpus")).mkdir()
        for number, seed in enumerate(SEEDS):
            (corpus / str(number)).write_text(seed)
        words = [word for word in (*(f"{key}: " for key in KEYS), *WORDS) if word and "\\" not in word]
        (dictionary := Path(folder, "words")).write_text("".join(f'"{word}"\n' for word in words))
        limits = ["-rss_limit_mb=512", "-timeout=2", "-max_len=4096", f"-dict={dictionary}"]
        atheris.Setup([sys.argv[0], *limits, *sys.argv[1:], str(corpus)], check)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
