import pytest
from items import boutique

ORDERS = boutique.orders()


@pytest.fixture
def shop(toccf, tmp_path):
    """Prepares the shop with further flags, and optionally with other rows in its table."""
    boutique.write(tmp_path / "orders.csv", ORDERS, ("user", "item", "time"))

    def prepare(flags="", rows=None, header=boutique.HEADER, code=0):
        boutique.write(tmp_path / "products.csv", rows or boutique.products(), header)
        line = "prepare shop --from orders.csv --catalog products.csv --repeats drop"
        return toccf(f"{line} {flags}", code=code)

    return prepare
