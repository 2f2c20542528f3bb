"""Remove the exporter's conditions from every node of the cluster. An exporter that still runs writes them again."""

import argparse
import sys
import time
from collections.abc import Iterator
from typing import Any

from exporter.config.settings import ALWAYS, Settings
from exporter.config.values import UsageError
from exporter.health.conditions import CONDITION
from exporter.kubernetes.api import ApiError, KubernetesApi, has_credentials
from exporter.outputs.node_conditions import patch_conditions

SETTINGS = (*ALWAYS, "kubernetes.usable-condition")

_PAGE = 100
_MOST_RETRIES = 10  # of one request, as in client-go


class _PatientApi(KubernetesApi):
    """Waits as long as the server asks, and tries again."""

    def request(self, method: str, path: str, body: object = None, **query: str) -> Any:
        for _ in range(_MOST_RETRIES):
            try:
                return super().request(method, path, body, **query)
            except ApiError as error:
                if error.retry_after is None:
                    raise
                print(f"sysman-exporter: waiting {error.retry_after:.0f} s: {error}", file=sys.stderr)
                time.sleep(error.retry_after)
        return super().request(method, path, body, **query)


def _nodes(api: KubernetesApi) -> Iterator[Any]:
    query = {"limit": str(_PAGE)}
    while True:
        page = api.request("GET", "/api/v1/nodes", None, **query)
        yield from page["items"]
        if not (token := page["metadata"].get("continue")):
            return
        query["continue"] = token


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    if not has_credentials():
        raise UsageError("cleanup needs a service account or KUBECONFIG")
    api = _PatientApi()
    ours = (CONDITION, settings.kubernetes_usable_condition)
    cleared = 0
    try:
        for node in _nodes(api):
            found = [each["type"] for each in node["status"].get("conditions", ()) if each["type"] in ours]
            try:
                if found:
                    patch_conditions(
                        api, node["metadata"]["name"], ({"type": name, "$patch": "delete"} for name in found)
                    )
                    cleared += 1
            except ApiError as error:
                if error.status != 404:  # the node has left
                    raise
    finally:
        print(f"nodes cleared: {cleared}")
    return 0
