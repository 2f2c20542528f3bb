"""
Writes the look-up of a GPU's holders into each alert's summary. Prometheus can't share a template between rules.

A summary asks for it with a line `Held by` or `Held in the last N minutes by`, and then a line `HOLDERS.`
"""

import re
import textwrap

_PLACE = re.compile(
    r"^(?P<line>(?P<indent> +)Held (?:in the last (?P<minutes>\d+) minutes )?by\n)"
    r"(?: +HOLDERS|(?: +[^ \n].*\n){4,5}? +\{\{- else \}\} no known workload\{\{ end \}\})\.$",
    re.MULTILINE,
)
_GPU = "cluster=%[1]q,k8s_node_name=%[2]q,pci_bdf=%[3]q"
_HOLDERS = f"hw_gpu_allocation{{{_GPU}}}"
_OTHER_USERS = f'hw_gpu_workload_utilization_ratio{{{_GPU},hw_gpu_workload!~"|other"}}'
_LOOK_UP = """\
{{- range printf `group by (k8s_namespace_name, k8s_pod_name, hw_gpu_workload)
(%s)`
$labels.cluster $labels.k8s_node_name $labels.pci_bdf %s| query | sortByLabel "k8s_pod_name" }}
{{ or .Labels.hw_gpu_workload (print .Labels.k8s_namespace_name "/" .Labels.k8s_pod_name) }}
{{- else }} no known workload{{ end }}."""


def _look_up(minutes: str | None, *, is_page: bool) -> str:
    """A page's value is the time at which its fault was last seen, and it looks back from then."""
    if not minutes:
        return _LOOK_UP % (f"{_HOLDERS} or\n{_OTHER_USERS}", "")
    window, argument = (f"[{minutes}m] @ %.3[4]f", "$value ") if is_page else (f"[{minutes}m]", "")
    return _LOOK_UP % (f"last_over_time({_HOLDERS}{window}) or last_over_time(\n{_OTHER_USERS}{window})", argument)


def filled(rules: str) -> str:
    """The text of a rules file, with each look-up written anew."""

    def fill(place: re.Match[str]) -> str:
        group = re.findall(r"^  - name: (.+)", rules[: place.start()], re.MULTILINE)[-1]
        look_up = _look_up(place["minutes"], is_page=group == "sysman-exporter.pages")
        return place["line"] + textwrap.indent(look_up, place["indent"])

    return _PLACE.sub(fill, rules)
