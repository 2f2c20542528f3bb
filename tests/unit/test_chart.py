"""What can be checked of the chart, the Dockerfile and the manifests without a cluster."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from charts import values
from exporter import __version__

SAMPLE = """
## First

group:
  # Says what.
  # @schema {enum: [a, b]}
  choice: a
  # Spans two
  # lines.
  free: {x: 1}

## Second

# A number.
count: 3
"""


@pytest.mark.parametrize("file", values.generated(), ids=lambda file: file.name)
def test_the_generated_files_follow_values_yaml(file):
    assert file.read_text() == values.generated()[file], "run `python -m charts.values`"


def test_groups_are_closed_and_maps_are_open():
    schema = json.loads(values.schema(values.read_values(SAMPLE)))
    assert schema["additionalProperties"] is False
    assert schema["properties"]["group"] == {
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "choice": {"description": "Says what.", "type": "string", "enum": ["a", "b"]},
            "free": {"description": "Spans two lines.", "type": "object"},
        },
    }


def test_the_reference_has_a_row_for_each_value_in_its_section():
    first, second = values.reference(values.read_values(SAMPLE)).split("## Second")
    assert '| `group.choice` | `"a"` | Says what. One of `a`, `b`. |' in first
    assert "| `count` | `3` | A number. |" in second


def test_a_value_without_a_description_is_refused():
    with pytest.raises(ValueError, match="bare has no comment"):
        values.read_values(SAMPLE + "bare: 1\n")


def test_the_chart_and_the_sidecar_name_this_version():
    assert yaml.safe_load((values.CHART / "Chart.yaml").read_text())["appVersion"] == __version__
    [sidecar] = yaml.safe_load((values.ROOT / "deploy/sidecar.yaml").read_text())["spec"]["initContainers"]
    assert sidecar["image"].endswith(f":{__version__}")


def test_hadolint_passes():
    hadolint = Path(sys.executable).with_name("hadolint")
    done = subprocess.run([hadolint, values.ROOT / "Dockerfile"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
