"""The dashboards' ids, and the addresses that lead from a table's row to another dashboard."""

FLEET, NODE, WORKLOADS = "sysman-fleet", "sysman-node", "sysman-workloads"


def _url(uid: str, **columns: str) -> str:
    """Keeps the time range, data source and cluster, and sets each named variable from a column of the row."""
    chosen = "".join(f"&var-{name}=${{__data.fields.{column}}}" for name, column in columns.items())
    return f"/d/{uid}?${{__url_time_range}}&${{datasource:queryparam}}&${{cluster:queryparam}}{chosen}"


# By the label whose cells carry the link.
BY_LABEL = {
    "k8s_node_name": ("Open this node", _url(NODE, node="Node")),
    "pci_bdf": ("Open this GPU", _url(NODE, node="Node", gpu="GPU")),
    "k8s_namespace_name": ("Open this namespace", _url(WORKLOADS, namespace="Namespace")),
    "k8s_pod_name": ("Open this pod", _url(WORKLOADS, namespace="Namespace", pod="Pod")),
}
