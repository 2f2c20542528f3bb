"""Draw one dashboard from a Prometheus on loopback, and write its picture and a report of what each panel shows."""

import argparse
import json
import sys
from pathlib import Path
from urllib.parse import urlsplit

from tests.preview.browser import Browser


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.preview", description=__doc__)
    parser.add_argument("dashboard", type=Path, help="its JSON file")
    parser.add_argument("picture", type=Path, help="the PNG file to write; the report goes to standard output")
    parser.add_argument("--prometheus", default="http://127.0.0.1:9090", help="default: %(default)s")
    parser.add_argument("--query", default="", help="as in Grafana's address: from, to, var-NAME, theme=light")
    parser.add_argument("--width", type=int, default=1366, help="of the window (default: %(default)s)")
    parser.add_argument("--menu", action="store_true", help="leave room for Grafana's docked menu")
    parser.add_argument("--rows", choices=["first", "saved", "all"], default="saved", help="which panels to draw")
    flags = vars(parser.parse_args())
    if urlsplit(flags["prometheus"]).hostname not in ("127.0.0.1", "localhost", "::1"):
        parser.error("--prometheus must be an address on loopback")
    if not flags["dashboard"].is_file():
        parser.error(f"{flags['dashboard']} is no file")
    with Browser() as browser:
        report = browser.draw(**flags | {"dashboard": json.loads(flags["dashboard"].read_text())})
    print(json.dumps(report, indent=1))
    return any(each["errors"] for each in report["panels"])


if __name__ == "__main__":
    sys.exit(main())
