"""Reads the committed Grafana dashboards, and asks Prometheus their queries as Grafana would."""

import json
import math
import re

from grafana import FOLDER

BOARDS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}


def panels(board):
    return [panel for panel in board["panels"] if panel["type"] != "row"]


def queries(board):
    """Each query of a panel or annotation, after the name of what it belongs to."""
    yield from ((panel["title"], target) for panel in panels(board) for target in panel["targets"])
    yield from ((annotation["name"], annotation) for annotation in board["annotations"]["list"])


class Viewer:
    """Someone who looks at the time from `start` to `end`. Variables that are not given are on All."""

    def __init__(self, prometheus, start, end, **variables):
        self._prometheus, self._start, self._end = prometheus, start, end
        choices = (choice for board in BOARDS.values() for choice in board["templating"]["list"][1:])
        everything = {choice["name"]: choice["allValue"] for choice in choices}
        macros = {"__rate_interval": "20s", "__range": f"{end - start:.0f}s"}
        self._variables = everything | macros | variables

    def ask(self, target):
        """The labels and the last value of each series that has a number to show."""
        query = self._filled(target["expr"])
        if target.get("instant"):
            found = self._prometheus.get("query", query=query, time=self._end)
        else:
            found = self._prometheus.get("query_range", query=query, start=self._start, end=self._end, step=2)
        return [
            (series["metric"], numbers[-1])
            for series in found["result"]
            if (numbers := [float(v) for _, v in series.get("values") or [series["value"]] if _is_number(v)])
        ]

    def panel(self, title, query=0):
        found = next(p for board in BOARDS.values() for p in panels(board) if p["title"] == title)
        return self.ask(found["targets"][query])

    def words(self, title):
        """What a panel of states says, by job."""
        found = next(p for board in BOARDS.values() for p in panels(board) if p["title"] == title)
        (mapping,) = found["fieldConfig"]["defaults"]["mappings"]
        return {labels["job"]: mapping["options"][f"{n:.0f}"]["text"] for labels, n in self.panel(title)}

    def table(self, title):
        """The rows of a table as its transformations, words and sort order make them."""
        found = next(p for board in BOARDS.values() for p in panels(board) if p["title"] == title)
        frames = [
            [labels | {f"Value #{target['refId']}": value} for labels, value in self.ask(target)]
            for target in found["targets"]
        ]
        # Grafana's `merge` joins on the fields that all results have.
        keys = sorted(set.intersection(*({key for row in f for key in row} for f in frames if f)))
        merged = {}
        for row in (row for frame in frames for row in frame):
            place = tuple(row.get(key) for key in keys)
            assert row.keys() & merged.get(place, {}).keys() <= set(keys), f"two rows for {place}"
            merged[place] = merged.get(place, {}) | row
        headings = found["transformations"][-1]["options"]["renameByName"]
        rows = [{headings[key]: row[key] for key in headings if key in row} for row in merged.values()]
        (order,) = found["options"]["sortBy"]
        rows.sort(key=lambda row: row[order["displayName"]], reverse=order["desc"])
        for override in found["fieldConfig"]["overrides"]:
            heading = override["matcher"]["options"]
            for mapping in (p["value"][0] for p in override["properties"] if p["id"] == "mappings"):
                for row in (row for row in rows if heading in row):
                    row[heading] = mapping["options"][f"{row[heading]:.0f}"]["text"]
        return rows

    def choices(self, variable):
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        return self._prometheus.get(f"label/{label}/values", **{"match[]": self._filled(selector)})

    def _filled(self, query):
        return re.sub(r"\$([a-z_]+)", lambda found: self._variables[found[1]], query)


def _is_number(text):
    return math.isfinite(float(text))
