"""One Chromium that draws dashboards on request, and tells what each panel shows."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.lab.servers import LAB_DIR

INSTALLED = LAB_DIR / "preview"
SCREEN_HEIGHT = 768


class Browser:
    """A context manager. It starts in the background, which takes some seconds."""

    def __enter__(self):
        chromium = shutil.which("chromium")
        if not (chromium and (INSTALLED / "installed.json").exists()):
            raise RuntimeError("the preview is not installed: `make install-real` or tests/preview/install.sh does it")
        self._process = subprocess.Popen(
            [INSTALLED / "node/bin/node", Path(__file__).with_name("browser.js"), chromium],
            env=os.environ | {"NODE_PATH": str(INSTALLED / "node_modules")},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        return self

    def __exit__(self, *_):
        self._process.communicate(timeout=60)

    def draw(self, dashboard, prometheus, query="", *, width=1366, menu=False, rows="saved", picture=None, crop=None):
        """The report on a dashboard, which is given as a dict. README.md has the arguments and the report's keys."""
        job = {"dashboard": dashboard, "prometheus": prometheus, "query": query, "menu": menu, "rows": rows}
        job |= {"width": width, "height": SCREEN_HEIGHT, "picture": picture and {"path": str(picture), "height": crop}}
        print(json.dumps(job), file=self._process.stdin, flush=True)
        report = json.loads(self._process.stdout.readline() or '{"failure": "the browser has ended"}')
        if "failure" in report:
            raise RuntimeError(report["failure"])
        return report
