"""The index of `workdir` is never behind the files, whether a process has kept it or has read it from disk."""

import hashlib
import os
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from acc_jupyter.errors import AccError
from acc_jupyter.link import index, listings
from acc_jupyter.link.index import Index
from acc_jupyter.link.workdir import Workdir
from acc_jupyter.remote.supervisor import synced

GRAIN_S = 0.02


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Its stamps are soon trusted, and every index of it is saved."""
    monkeypatch.setattr(listings, "_CLOCK_GRAIN_NS", int(GRAIN_S * 1e9))
    monkeypatch.setattr(index, "_WORTH_SAVING", -1)
    for name in ("work", "state"):
        (tmp_path / name).mkdir()
    return tmp_path / "work"


def fresh(root, kind=Index):
    return kind(root, root.with_name("state"), print)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def settled(kept):
    time.sleep(1.5 * GRAIN_S)
    return kept.digests()


def digests(**texts):
    return {name.replace("_", "/"): hashlib.sha256(text.encode()).digest() for name, text in texts.items()}


def test_it_follows_any_run_of_edits(root, tmp_path):
    chance, kept = random.Random(1), fresh(root)
    for step in range(80):
        folder = root.joinpath(*chance.choices("ab", k=chance.randrange(3)))
        files = sorted(path for path in root.rglob("*") if path.is_file())
        match chance.choice(["write", "write", "edit", "ignore", "remove", "clear", "move"]) if files else "write":
            case "write":
                write(folder / chance.choice(["x.py", "y.log"]), f"{step:03}")
            case "edit":  # with the size and the time that it had
                before = (path := chance.choice(files)).stat()
                path.write_text(f"{step:03}".ljust(before.st_size))
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
            case "ignore":
                write(folder / ".gitignore", chance.choice(["*.log", "!*.log", "b/", "/x.py", "#####"]).ljust(6))
            case "remove":
                chance.choice(files).unlink()
            case "clear":
                shutil.rmtree(folder / "b", ignore_errors=True)
            case "move" if (root / "a").exists():
                shutil.rmtree(root / "b", ignore_errors=True)
                (root / "a").rename(root / "b")
        unsaved = Index(root, tmp_path / "no" / "state", print)
        assert settled(fresh(root)) == kept.digests() == unsaved.digests(), step


def test_the_next_process_reads_only_what_has_changed(root, monkeypatch):
    for name in "abc":
        write(root / "sub" / name, name)
    settled(fresh(root))
    write(root / "sub" / "b", "edited")
    read, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda file, name: read.append(file.name) or file_digest(file, name))
    assert settled(fresh(root)) == digests(sub_a="a", sub_b="edited", sub_c="c")
    assert read == [str(root / "sub" / "b")]


@pytest.mark.parametrize("damage", [b"", b"\x81\xa0\x01", b"not an index"])
def test_a_damaged_index_is_made_again(root, damage):
    write(root / "a", "a")
    settled(fresh(root))
    (saved,) = root.with_name("state").glob("indexes/*")
    saved.write_bytes(damage)
    assert fresh(root).digests() == digests(a="a")


def test_a_link_is_followed_to_where_it_leads_now(root, tmp_path):
    write(tmp_path / "v1" / "a", "1")
    write(tmp_path / "v2" / "a", "2")
    write(tmp_path / "v2" / "b", "2")
    (root / "lib").symlink_to(latest := tmp_path / "latest")
    (root / "one").symlink_to(latest / "b")
    kept = fresh(root)
    assert settled(kept) == {}
    for version, expected in [("v1", digests(lib_a="1")), ("v2", digests(lib_a="2", lib_b="2", one="2"))] * 2:
        latest.unlink(missing_ok=True)
        latest.symlink_to(tmp_path / version)
        assert settled(kept) == expected


@pytest.mark.parametrize(("limit", "message"), [("MOST_FILES", "more than 2 files"), ("MOST_BYTES", "in data/")])
def test_too_much_is_refused_before_any_of_it_is_read(root, monkeypatch, limit, message):
    for name in "abc":
        write(root / "data" / name, name)
    monkeypatch.setattr(index, limit, 2)
    monkeypatch.delattr(hashlib, "file_digest")
    with pytest.raises(AccError, match=message):
        fresh(root).digests()


def test_changes_are_sent_until_they_are_known_to_have_arrived(root):
    write(root / "same", "same")
    write(root / "edited", "new")
    workdir = fresh(root, Workdir)

    def changes():
        return workdir.changes(lambda: (0, digests(same="same", edited="old", removed="old")))

    assert (changes().digests, changes().removed) == (digests(edited="new"), ["removed"])
    write(root / "edited", "old")
    last = changes()
    assert last.digests == digests(edited="old")
    workdir.arrived(last)
    assert changes() == ([], {}, [])


def test_links_that_swap_or_come_to_lead_to_a_folder(root, tmp_path):
    write(x := tmp_path / "x", "x")
    write(y := tmp_path / "y", "y")
    kept = fresh(root)
    for links in ({"a": x, "b": y}, {"b": x, "a": y}):
        for link in list(root.iterdir()):
            link.unlink()
        for name, target in links.items():
            (root / name).symlink_to(target)
        assert settled(kept) == digests(**{name: target.name for name, target in links.items()})
    x.unlink()
    write(x / "in", "in")
    assert settled(kept) == digests(a="y", b_in="in")


def test_a_new_process_sees_new_files_where_folders_keep_their_times(root, monkeypatch):
    write(root / "a", "a")
    settled(fresh(root))
    write(root / "b", "b")
    monkeypatch.setattr(listings.Listing, "holds_for", lambda listing, path: True)
    assert settled(fresh(root)) == digests(a="a", b="b")


def test_threads_do_not_count_each_others_files(root, monkeypatch):
    for number in range(200):
        write(root / str(number) / "a", "a")
    monkeypatch.setattr(index, "MOST_FILES", 200)
    kept = fresh(root)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: len(kept.digests()), range(8))) == {200}


def test_a_restarted_host_knows_all_that_it_was_sent(tmp_path, monkeypatch):
    monkeypatch.setattr(synced, "_MOST_RECENT", 3)
    chance, expected, kept = random.Random(2), {}, synced.Synced(tmp_path / "synced")
    for step in range(60):
        name, written = chance.choice("abcdefg"), chance.choice([None, ((step, 1), b"digest")])
        expected = {key: value for key, value in (expected | {name: written}).items() if value}
        kept.note(name, written)
        kept.save()
        restarted = synced.Synced(tmp_path / "synced")
        assert restarted.files == expected
        kept = chance.choice([kept, restarted])
