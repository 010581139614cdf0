import csv
import subprocess
import sys
from pathlib import Path

import pytest

from acc_jupyter.errors import SpecError
from acc_jupyter.hardware import CPU, gpu_name, names, resolve, tpu

REFERENCE = Path(__file__).parents[1] / "../shared/reference/tpu-shapes.csv"


@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference table of TPU shapes is not beside this checkout")
def test_every_row_of_the_reference_table():
    rows = list(csv.DictReader(REFERENCE.read_text().splitlines()))
    assert len(rows) > 80
    for row in rows:
        shape = resolve(row["type"], multi_host=True if row["topology"] == "2x4" and row["hosts"] == "2" else None)
        del row["gke_machine_type"], row["ray_head_resource"]  # the platforms work these out themselves
        assert row == {
            "generation": shape.family,
            "type": tpu.cloud_type(shape),
            "topology": shape.topology,
            "chips": str(shape.chips),
            "hosts": str(shape.hosts),
            "chips_per_host": str(shape.chips_per_host),
            "jax_devices": str(shape.devices),
            "gke_accelerator": tpu.gke_accelerator(shape) or "",
        }
        if label := row["gke_accelerator"]:
            assert tpu.from_gke(label, row["topology"], int(row["chips_per_host"])) == shape
            assert resolve(f"{label}:{row['chips_per_host']}", row["topology"]) == shape


@pytest.mark.parametrize(
    ("spelling", "name", "topology", "hosts", "chips", "devices"),
    [
        ("tpu-v2-8", "tpu-v2-8", "2x2", 1, 4, 8),
        ("v3-64", "tpu-v3-64", "4x8", 8, 32, 64),
        ("v4-16", "tpu-v4-16", "2x2x2", 2, 8, 8),
        ("tpu-v4-podslice:8", "tpu-v4-16", "2x2x2", 2, 8, 8),
        ("v5p-768", "tpu-v5p-768", "4x8x12", 96, 384, 384),
        ("v5e-4", "tpu-v5e-4", "2x2", 1, 4, 4),
        ("tpu-v5litepod-4:1", "tpu-v5e-4", "2x2", 1, 4, 4),
        ("tpu-v5-lite-podslice:4", "tpu-v5e-4", "2x2", 1, 4, 4),
        ("TPU-V5LITEPOD:4", "tpu-v5e-4", "2x2", 1, 4, 4),
        ("v6e-8", "tpu-v6e-8", "2x4", 1, 8, 8),
        (" TPU v6E-16 ", "tpu-v6e-16", "4x4", 4, 16, 16),
        ("TPU-v7x-16-head", "tpu7x-16", "2x2x2", 2, 8, 16),
        ("tpu7x:1", "tpu7x-2", "1x1x1", 1, 1, 2),
    ],
)
def test_tpu_spellings(spelling, name, topology, hosts, chips, devices):
    shape = resolve(spelling)
    assert (shape.name, shape.topology) == (name, topology)
    assert (shape.hosts, shape.chips, shape.devices) == (hosts, chips, devices)


def test_topology_and_multi_host_choose_among_slices_of_one_size():
    assert resolve("v6e-8", multi_host=True).hosts == 2
    assert resolve("v5p-512", "4x4x16").topology == "4x4x16"
    assert resolve("v4", "4 X 2 X 2") == resolve("v4-32")


def test_platform_names():
    assert tpu.cloud_type(resolve("v5e-16")) == "v5litepod-16"
    assert tpu.gke_accelerator(resolve("v3-8")) == "tpu-v3-device"
    assert tpu.gke_accelerator(resolve("v2-8")) is None
    assert tpu.from_gke("tpu-v6e-slice", "2x4", 4).hosts == 2


@pytest.mark.parametrize("node", [("tpu-v9-slice", "2x2", 4), ("tpu-v6e-slice", "2x2", 8), ("tpu-v6e-slice", "2x2", 0)])
def test_a_node_that_makes_no_sense_is_refused(node):
    with pytest.raises(SpecError, match=node[0]):
        tpu.from_gke(*node)


@pytest.mark.parametrize(
    ("spelling", "label", "devices", "ray"),
    [
        ("h100:8", "H100:8", 8, {"GPU": 8}),
        ("l4", "L4:1", 1, {"GPU": 1}),
        ("a100-80gb : 2", "A100-80GB:2", 2, {"GPU": 2}),
        ("nvidia-tesla-t4", "T4:1", 1, {"GPU": 1}),
        ("rtx 4090", "RTX4090:1", 1, {"GPU": 1}),
        ("a100-mig-1G.5GB:7", "A100-MIG-1g.5gb:7", 7, {"GPU": 7}),
        ("nvidia.com/mig-3g.20gb", "MIG-3g.20gb:1", 1, {"GPU": 1}),
        ("gpu/Z900:2", "Z900:2", 2, {"GPU": 2}),
        ("inferentia", "Inferentia:1", 4, {"neuron_cores": 4}),
        ("Inferentia2:1", "Inferentia2:1", 2, {"neuron_cores": 2}),
        ("trn1:16", "Trainium:16", 32, {"neuron_cores": 32}),
        ("TRAINIUM2", "Trainium2:1", 4, {"neuron_cores": 4}),
        (None, "CPU", 1, {}),
    ],
)
def test_machines(spelling, label, devices, ray):
    shape = resolve(spelling)
    assert (shape.label, shape.devices, shape.ray_resources) == (label, devices, ray)


@pytest.mark.parametrize(
    ("product", "name"),
    [
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("H100_NVLINK_80GB", "H100"),
        ("nvidia-h100-mega-80gb", "H100-MEGA"),
        ("nvidia-h200-141gb", "H200"),
        ("NVIDIA GH200 480GB", "GH200"),
        ("NVIDIA-A100-SXM4-80GB", "A100-80GB"),
        ("nvidia-tesla-a100", "A100"),
        ("A100-SXM4-40GB-MIG-1g.5gb", "A100-MIG-1g.5gb"),
        ("Tesla-T4-SHARED", "T4"),
        ("Tesla V100-SXM2-32GB", "V100-32GB"),
        ("a10g", "A10G"),
        ("NVIDIA L40S", "L40S"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", "RTX4070-TI-SUPER"),
        ("NVIDIA RTX 6000 Ada Generation", "RTX6000-ADA"),
        ("RTX_A6000", "RTXA6000"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "RTXPRO6000"),
    ],
)
def test_a_listed_gpu_can_be_requested_by_its_name(product, name):
    assert gpu_name(product) == name
    assert resolve(name).name == name


def test_an_unknown_product_gets_a_tidy_name():
    assert gpu_name("NVIDIA Z900 Ultra") == "Z900-ULTRA"


@pytest.mark.parametrize(
    ("accelerator", "options", "message"),
    [
        ("H1000", {}, "Did you mean 'H100'?"),
        ("H100-8", {}, "Did you mean 'H100:8'?"),
        ("H100-40GB", {}, "Unknown accelerator"),
        ("tpu-v6r-16", {}, "Did you mean 'tpu-v6e-16'?"),
        ("inferntia2", {}, "Did you mean 'Inferentia2'?"),
        ("v6e-12", {}, "tpu-v6e-1, -4, -8, -16, -32, -64, -128, -256"),
        ("v4-4", {}, "counts cores"),
        ("tpu-v6e-slice:3", {}, "No v6e slice has 3 chips"),
        ("v5e", {}, "how large"),
        ("tpu-v6e-16:4", {}, "num_nodes: 4"),
        ("v6e-16", {"topology": "2x8"}, "1x1, 2x2, 2x4, 4x4, 4x8, 8x8, 8x16, 16x16"),
        ("v4-32", {"topology": "2x2x2"}, "use 2x2x4, or ask for tpu-v4-16"),
        ("v4-32", {"topology": "0x4"}, "not a topology"),
        ("v6e-16", {"multi_host": False}, "always has 4 hosts"),
        ("v6e-4", {"multi_host": True}, "always has one host"),
        ("H100", {"topology": "2x2"}, "Only a TPU takes topology"),
        ("H100:0", {}, "whole number"),
        ("H100:0.5", {}, "whole number"),
        ("H100:64", {}, "num_nodes"),
        ("Inferentia2:24", {}, "the most is 12"),
        ("cpu:4", {}, "cpus: 4"),
    ],
)
def test_refusals(accelerator, options, message):
    with pytest.raises(SpecError) as refusal:
        resolve(accelerator, **options)
    assert message in str(refusal.value)


def test_every_listed_name_is_canonical():
    assert {"tpu-v6e-16", "tpu7x-8", "H100", "Inferentia2"} <= set(names())
    assert [resolve(name).name for name in names()] == names()
    assert resolve(CPU.label) == CPU


def test_hosts_need_no_spec_libraries():
    code = "import sys, acc_jupyter.hardware; print({'yaml', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
