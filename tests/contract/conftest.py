import pytest

from tests.contract.shop import ShopServer
from tests.support import SECRET


@pytest.fixture
def shop(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", SECRET)
    with ShopServer() as server:
        yield server
