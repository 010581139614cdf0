"""A secret, the key and Ray's token are only where they are meant to be. Each infra's folder has the same test."""

from acc_jupyter import api, state
from tests import leaks
from tests.support import wait_for


def test_nothing_leaks_on_this_machine(acc_home, tmp_path):
    with leaks.planted(tmp_path, "infra: sim\naccelerators: v4-16\nframework: none\nrecover: true") as subject:
        subject.use_everything()
        subject.search_here()
        subject.let_it_end()
        wait_for(lambda: not api.clusters())
        assert "exit code 3.\n********" in state.endings()[0].reason
        subject.run("%acc_status")
