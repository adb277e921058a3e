"""The benchmark can write each part's figures into the performance page."""

from lab.bench import page
from lab.bench.figures import under
from lab.bench.parts import PARTS


def test_each_part_replaces_its_own_table_and_nothing_else():
    def written(text, megabytes):
        results = {name: [under(f"Memory of {name}", megabytes, 100, "MB")] for name in PARTS}
        return page.with_figures(text, results, "Measured at commit abc.")

    missed = written(page.PAGE.read_text(), 101)

    assert all(f"| Memory of {name} | 101 MB | Under 100 MB | **No** |" in missed for name in PARTS)
    assert written(missed, 99) == written(page.PAGE.read_text(), 99)
    assert missed.count("\n## ") == page.PAGE.read_text().count("\n## ")
