import pytest

from tests import support
from tests.ui import lab


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("lab")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACC_HOME", str(scratch / "acc"))
        try:
            with lab.serve(scratch) as started:
                yield started
        finally:
            support.release_everything()


@pytest.fixture(scope="module")
def browser():
    support.need(lab.chromium(), "needs Chromium")
    support.need((lab.BUILT / "acc-jupyter").is_dir(), "needs the extension, which .ci/install.d/ui.sh builds")
    with lab.browse() as opened:
        yield opened


@pytest.fixture
def open_lab(browser, server):
    opened = []

    def open_one(*arguments, **options):
        opened.append(lab.Lab(browser, server, *arguments, **options))
        return opened[-1]

    yield open_one
    for each in opened:
        each.close()
    support.release_everything()
