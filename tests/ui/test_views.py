"""The inline views and what the front ends offer, with no kernel."""

import html
import re

import pytest

from acc_jupyter import hardware, spec
from acc_jupyter.display import choices, views
from acc_jupyter.display.stages import Stages
from acc_jupyter.providers.base import Check, NodeStock, Stock
from tests.ui import examples

MARKUP = '<img src=x onerror="alert(1)">'


def staged():
    stages = Stages(MARKUP)
    stages.begin(MARKUP, MARKUP)
    return stages


@pytest.mark.parametrize(
    "make",
    [
        lambda: views.Checks([Check(MARKUP, False, MARKUP, MARKUP)], [MARKUP]),
        lambda: views.Availability([Stock(MARKUP, MARKUP, "device", 8, 2, MARKUP, 1, MARKUP)]),
        lambda: views.Nodes([NodeStock(MARKUP, MARKUP, MARKUP, 8, 2, (MARKUP,), MARKUP)] * 40),
        lambda: views.Plan([views.Option(MARKUP, MARKUP, 1, 1, None, MARKUP, MARKUP)]),
        lambda: examples.summary(name=MARKUP, state=MARKUP, detail=MARKUP, ray=MARKUP),
        lambda: views.Clusters([examples.summary(name=MARKUP, state=MARKUP, detail=MARKUP)]),
        lambda: views.Devices([views.Device(0, 0, 0, MARKUP, "gpu", (), 1, 1, 2)], MARKUP, "2x2"),
        lambda: views.Job(1, MARKUP, MARKUP, None, None),
        staged,
    ],
)
def test_markup_stays_text(make):
    page = make()._repr_html_()
    assert "<img" not in page
    assert MARKUP in html.unescape(page)


def test_bars_show_the_free_share_and_none_is_drawn_for_an_unknown():
    shares = re.findall(r'<progress [^>]*value="([\d.]+)"', examples.availability()._repr_html_())
    assert shares == ["0.75", "0.167", "0.0", "0.688"]
    assert "unknown" in repr(examples.availability()).splitlines()[-1]


def test_the_card_says_the_same_in_both_forms():
    card = examples.summary(simulated=True)
    for fact in ("tpu-v6e-16 (simulated)", "$18.36 at $43.20/h", "42m if idle", "4 hosts, 16 devices"):
        assert fact in repr(card)
        assert fact in card._repr_html_()


def test_a_thousand_nodes_are_summarised_with_every_one_on_demand():
    nodes = examples.nodes(1000)
    h100s = [node for node in nodes if node.accelerator == "H100"]
    wholly_free, free = sum(node.free == 8 for node in h100s), sum(node.free for node in h100s)
    assert repr(nodes).splitlines()[2].split()[1:] == ["H100", "500", str(wholly_free), str(free), "4000"]
    shown, folded = nodes._repr_html_().split("<details>")
    assert ["node-999" in form for form in (repr(nodes), shown, folded, str(nodes))] == [False, False, True, True]


def test_a_total_with_an_unknown_part_is_unknown():
    nodes = views.Nodes([*examples.nodes(40), NodeStock("k8s/research", "hidden", "H100", 8, None)])
    assert repr(nodes).splitlines()[2].split()[1:] == ["H100", "21", "unknown", "unknown", "168"]


def test_a_large_slice_is_summarised_and_names_its_fullest_device():
    devices = examples.devices("tpu-v6e-256", "16x16")
    assert len(repr(devices).splitlines()) < 8
    assert re.search(r"Fullest \(device 8, host 2\) +30 GiB of 32 GiB", repr(devices))
    assert len(str(devices).splitlines()) > 256


def test_the_picture_puts_each_chip_where_its_device_says():
    devices = examples.devices("tpu-v4-64", "2x4x4")
    planes = devices.table().picture.planes
    assert len(planes) == 4
    for device in devices:
        x, y, z = device.coords
        assert planes[z].hosts[y][x] == device.host


def without_coordinates(accelerator, slices=1, lost=0):
    shape = hardware.resolve(accelerator)
    hosts = [n // shape.devices_per_host for n in range(shape.devices * slices - lost * shape.devices_per_host)]
    rows = [views.Device(n, host, host, "cpu", "cpu", (), None, None, None) for n, host in enumerate(hosts)]
    return views.Devices(rows, f"{accelerator} (simulated)", shape.topology).table().picture


def test_simulated_slices_are_drawn_in_the_usual_layout_and_say_so():
    picture = without_coordinates("tpu-v3-32", slices=2)  # two devices to a chip
    assert [plane.label for plane in picture.planes] == ["slice 0", "slice 1"]
    assert picture.planes[1].hosts == [[4, 4, 5, 5], [4, 4, 5, 5], [6, 6, 7, 7], [6, 6, 7, 7]]
    assert "usual layout" in picture.caption
    assert without_coordinates("tpu-v6e-8").planes[0].hosts == [[0, 0]] * 4
    assert without_coordinates("tpu-v6e-16", lost=1) is None


@pytest.mark.parametrize(
    ("stock", "offered"),
    [
        (Stock("k8s", "H100", "device", 6, 3, "H100:3"), ["H100:1", "H100:2", "H100:3", "H100:4"]),
        (Stock("aws", "Inferentia2", "device", None, None), ["Inferentia2:1", "Inferentia2:6", "Inferentia2:12"]),
        (Stock("k8s", "tpu-v5e-16", "slice", 2, 0), ["tpu-v5e-16"]),
        (Stock("gcp", "tpu-v6e-64", "slice", None, None), ["tpu-v6e-64", "tpu-v6e-128", "tpu-v6e-256"]),
        (Stock("k8s", "Z9000", "device", 1, 1), ["gpu/Z9000:1"]),
        (Stock("k8s", "tpu-v5e-2", "slice", 1, 1), []),
    ],
)
def test_only_valid_shapes_are_offered(stock, offered):
    assert list(choices.requests(stock)) == offered


def test_the_equivalent_cell_reads_back_as_the_same_spec():
    keys = {
        "accelerators": "H100:8",
        "infra": "k8s/a: #b",
        "num_nodes": 2,
        "use_spot": True,
        "pip": ["a[b,c]>=1", "no"],
    }
    line, body = choices.launch_cell({"name": "train", **keys}).split("\n", 1)
    assert line == "%%acc_launch train"
    assert spec.load(body) == spec.load(keys)


@pytest.mark.parametrize(
    ("changes", "verbs"),
    [
        ({"can_stop": True}, "attach extend stop? release?"),
        ({"idle_left_s": None}, "attach release?"),
        ({"state": "stopped"}, "start release?"),
        ({"state": "unreachable"}, "release?"),
    ],
)
def test_actions_suit_the_state_and_those_that_lose_work_ask_first(changes, verbs):
    offered = choices.actions(examples.summary(**changes))
    assert " ".join(action.verb + "?" * bool(action.question) for action in offered) == verbs
