import pytest

from tests.support.ebpf import require_ebpf
from tests.support.parts import require_programs
from tests.workspace.shop import Shop


@pytest.fixture
def shop(tmp_path, monkeypatch):
    require_programs("git")
    made = Shop(tmp_path)
    monkeypatch.setenv("WITTY_INSIGHT_DB", str(tmp_path / "store.db"))
    monkeypatch.chdir(made.work)
    return made


@pytest.fixture(params=["ebpf", "proxy"])
def either(request, shop):
    if request.param == "ebpf":
        require_ebpf()
    shop.capture = request.param
    return shop
