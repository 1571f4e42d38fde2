"""Invent a year of a shop's order exports, with the faults that the recorded run finds."""

import random
from pathlib import Path

PRODUCTS = [
    ("MUG-01", "Stoneware mug", 1290),
    ("MUG-02", "Café au lait bowl", 1645),
    ("PAN-01", "Crêpe pan", 3995),
    ("PAN-02", "Cast iron skillet", 5450),
    ("LIN-01", "Linen tea towel", 995),
    ("LIN-02", "Linen apron", 3230),
    ("KNF-01", "Bread knife", 4185),
    ("BRD-01", "Oak chopping board", 3470),
    ("JAR-01", "Storage jar", 820),
    ("JUG-01", "Enamel jug", 1990),
    ("TEA-01", "Glass teapot", 2785),
    ("WSK-01", "Balloon whisk", 870),
]
UNLISTED = ("GFT-01", "Gift hamper", 8900)
OLD_HEADER = ["order_id", "date", "customer", "sku", "item", "qty", "unit_price", "discount"]
NEW_HEADER = ["Order No", "Order Date", "Customer", "SKU", "Item", "Quantity", "Price", "Discount %"]
DAYS = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]


def euros(cents: int) -> str:
    return f"{cents / 100:.2f}"


def write_exports(raw: Path) -> None:
    """Write twelve monthly files, the catalogue and the true monthly totals into a new folder."""
    raw.mkdir()
    rng = random.Random(2024)
    totals = ["month,orders,net_eur"]
    number = 10000
    overlap: list[list[str]] = []
    for month, days in enumerate(DAYS, 1):
        count = rng.randint(210, 290) + (110 if month >= 11 else 0)
        rows, net = [], 0
        for index, day in enumerate(sorted(rng.randint(1, days) for _ in range(count))):
            number += 1
            sku, item, price = rng.choice(PRODUCTS)
            qty, discount = rng.choice([1, 1, 1, 2, 3]), rng.choice([0, 0, 0, 10, 15, 25])
            if month == 11 and index == count // 2:
                (sku, item, price), qty, discount = UNLISTED, 2, 0
            refund = month == 8 and index % 40 == 17
            net += (qty * price * (100 - discount) + 50) // 100 * (-1 if refund else 1)
            date = f"{day:02}/{month:02}/2024" if month >= 9 else f"2024-{month:02}-{day:02}"
            shown = f"({euros(price)})" if refund else euros(price).replace(".", "," if month == 6 else ".")
            rows.append([f"A{number}", date, f"C{rng.randint(1, 900):04}", sku, item, str(qty), shown, str(discount)])
        totals.append(f"2024-{month:02},{count},{euros(net)}")
        if month == 3:
            overlap = [row for row in rows if row[1] >= "2024-03-30"]
        elif month == 4:
            rows = overlap + rows
        elif month == 7:
            for test in range(1, 5):
                rows.insert(100, [f"T{5 - test:05}", rows[100][1], "TEST", "JAR-01", "Storage jar", "1", "8.20", "0"])
        elif month == 10:
            rows.append(["TOTAL", "", "", "", "", "", euros(net), ""])
        header = NEW_HEADER if month >= 9 else OLD_HEADER
        text = "".join((";" if month == 6 else ",").join(row) + "\n" for row in [header, *rows])
        encoding = {2: "utf-8-sig", 3: "cp1252"}.get(month, "utf-8")
        (raw / f"orders-2024-{month:02}.csv").write_text(text, encoding=encoding)
    catalogue = ["sku,name,list_price", *(f"{sku},{name},{euros(price)}" for sku, name, price in PRODUCTS)]
    (raw / "products.csv").write_text("\n".join(catalogue) + "\n", encoding="utf-8")
    (raw / "control-totals.csv").write_text("\n".join(totals) + "\n", encoding="utf-8")
