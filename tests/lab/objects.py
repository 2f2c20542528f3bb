"""Kubernetes objects that the cluster tests share, and a Prometheus that finds pods as a site's does."""

import base64
import json
import re

from tests.lab.cluster import NODE_HOME, PAUSE_IMAGE, command, get, ready_pod
from tests.lab.servers import Prometheus, tool

# The PCI addresses of the simulator's b60x4, by the lab's names for them.
PLUGIN_GPUS = {"card0": "0000:03:00.0", "card1": "0000:04:00.0"}
DRA_GPUS = {"card2": "0000:05:00.0", "card3": "0000:06:00.0"}

ONE_SHARE = {"limits": {"gpu.intel.com/xe": 1}}


def pod(name, resources, **spec):
    container = {"name": "main", "image": PAUSE_IMAGE, "resources": resources}
    metadata = {"name": name, "labels": {"app": name}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]} | spec}


def claim_of(name, address):
    """A claim that only one of the DRA driver's GPUs can satisfy."""
    selector = {"cel": {"expression": f'device.attributes["gpu.intel.com"].pciAddress == "{address}"'}}
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.intel.com", "selectors": [selector]}}
    header = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": name}}
    return header | {"spec": {"devices": {"requests": [request]}}}


def plugin_gpu(namespace, name):
    """The GPU that the kubelet's own record gives a pod."""
    uid = ready_pod(namespace.name, f"app={name}")["metadata"]["uid"]
    record = json.loads((NODE_HOME / "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint").read_text())
    [entry] = [entry for entry in record["Data"]["PodDeviceEntries"] if entry["PodUID"] == uid]
    [[share]] = entry["DeviceIDs"].values()
    return PLUGIN_GPUS[share.split("-")[0]]


def write_plugin_gpus(devices):
    """Make a folder like /sys/bus/pci/devices, with the device plugin's GPUs."""
    for number, (card, address) in enumerate(PLUGIN_GPUS.items()):
        device = devices / address
        for name in (card, f"renderD{128 + number}"):
            (device / "drm" / name).mkdir(parents=True)
        for name, text in {"vendor": "0x8086", "class": "0x030000", "device": "0xe20b"}.items():
            (device / name).write_text(f"{text}\n")
        (device / "driver").symlink_to("../../drivers/xe")


def first_process(status):
    """The node's PID of the container with that status. containerd says which it is."""
    tasks = dict(line.split()[:2] for line in command(tool("on-node"), "ctr", "tasks", "list").splitlines())
    return int(tasks[status["containerID"].removeprefix("containerd://")])


def secret(name, files):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": files}


def prometheus_object(name, **selectors):
    """For the Operator, which the lab lacks, so nothing starts."""
    header = {"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus"}
    return header | {"metadata": {"name": name}, "spec": selectors}


def stack_prometheus(release):
    """It selects as kube-prometheus-stack's does by default."""
    selectors = {}
    for kind in ("serviceMonitor", "podMonitor", "rule"):
        selectors |= {f"{kind}Selector": {"matchLabels": {"release": release}}, f"{kind}NamespaceSelector": {}}
    return prometheus_object(release, **selectors)


def prometheus_of(namespace, relabelings, metric_relabelings=(), authorization=None, **options):
    """Scrapes the named port `metrics` of the namespace's pods."""
    discovery = {"role": "pod", "kubeconfig_file": str(NODE_HOME / "admin.conf"), "namespaces": {"names": [namespace]}}
    port = {"action": "keep", "source_labels": ["__meta_kubernetes_pod_container_port_name"], "regex": "metrics"}
    job = {
        "job_name": "pods",
        "kubernetes_sd_configs": [discovery],
        "relabel_configs": [port, *relabelings],
        "metric_relabel_configs": list(metric_relabelings),
        "authorization": authorization,
    }
    return Prometheus(scrape_configs=[job], prefix=[tool("in-net")], **options)


def scrape_rules(rules):
    """A monitor's relabellings, as Prometheus spells them."""
    return [{re.sub("[A-Z]", r"_\g<0>", key).lower(): value for key, value in rule.items()} for rule in rules]


def monitor_prometheus(namespace):
    """With the settings of the namespace's ServiceMonitor. As the Operator does, it takes the token from its Secret."""
    [monitor] = get("--namespace", namespace, "servicemonitors")
    [endpoint] = monitor["spec"]["endpoints"]
    if authorization := endpoint.get("authorization"):
        reference = authorization["credentials"]
        token = base64.b64decode(get("--namespace", namespace, "secret", reference["name"])["data"][reference["key"]])
        authorization = authorization | {"credentials": token.decode()}
    return prometheus_of(namespace, scrape_rules(endpoint["relabelings"]), authorization=authorization)


def annotated_prometheus(namespace, **options):
    """Follows the `prometheus.io/scrape` and `prometheus.io/port` annotations."""
    prefix = "__meta_kubernetes_pod_annotation_prometheus_io_"
    wanted = {"action": "keep", "source_labels": [f"{prefix}scrape"], "regex": "true"}
    address = {"source_labels": ["__meta_kubernetes_pod_ip", f"{prefix}port"], "separator": ":"}
    return prometheus_of(namespace, [wanted, address | {"target_label": "__address__"}], **options)


def fdinfo(address, client, memory_mib):
    """An idle xe client that holds some device memory, in the format of the kernel's drm-usage-stats."""
    return (
        f"drm-driver:\txe\ndrm-client-id:\t{client}\ndrm-pdev:\t{address}\n"
        f"drm-total-vram0:\t{memory_mib} MiB\ndrm-resident-vram0:\t{memory_mib} MiB\n"
        "drm-cycles-ccs:\t0\ndrm-total-cycles-ccs:\t1000\n"
    )
