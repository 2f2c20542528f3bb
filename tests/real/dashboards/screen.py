"""What a person sees of a drawn dashboard."""

from tests.preview.browser import SCREEN_HEIGHT

RED = "#F2495C"  # of Grafana's dark theme


class Screen:
    """Fails at once if a panel has an error, cuts off a text, or hides anything behind a scroll bar."""

    def __init__(self, report):
        self.panels, self.variables, self.annotations = report["panels"], report["variables"], report["annotations"]
        assert self.panels
        flaws = {panel["title"]: flaw for panel in self.panels if (flaw := _flaw(panel))}
        assert not flaws, flaws

    def __getitem__(self, title):
        (panel,) = (panel for panel in self.panels if panel["title"] == title)
        return panel

    def on_first_screen(self, *titles):
        return all(self[title]["bottom"] <= SCREEN_HEIGHT for title in titles)

    def number(self, title):
        (value,) = self[title]["values"]
        return value["text"]

    def is_red(self, title):
        return self[title]["values"][0]["colour"] == RED

    def rows(self, title, *columns):
        """The cells of these columns, in each row that can be read without scrolling or turning a page."""
        panel = self[title]
        places = [panel["columns"].index(column) for column in columns]
        return [tuple(row[place] for place in places) for row in panel["visibleRows"]]

    def note(self, title):
        """What a list says in place of rows."""
        ((text,),) = self.rows(title, "Status")
        return text

    def last(self, title):
        """The last value of each line or lane."""
        return {series["name"]: series["last"] for series in self[title]["series"]}

    def red(self):
        """The titles of the numbers, tables and timelines that show red now."""
        return {
            panel["title"]
            for panel in self.panels
            if panel["type"] != "timeseries" and RED in str([panel.get(key) for key in ("values", "colours", "series")])
        }


def _flaw(panel):
    # An empty table has some pixels of nothing to scroll to.
    hidden = any(panel["hidden"].values()) and panel.get("rows") != [] and panel["hidden"]
    is_broken = panel.get("unmergedFrames") or "time field" in panel.get("message", "")
    return panel["errors"] or panel["clipped"] or hidden or is_broken
