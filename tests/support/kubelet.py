"""A fake kubelet: the pod-resources `List` call, over real gRPC on a Unix socket.

    with Kubelet([pod("ml", "train-0", container("main", "card0-0"))]) as kubelet:
        with Exporter("--kubelet.socket", kubelet.socket):
            kubelet.pods = []

Pods are plain data, shaped like `recorded/list.json`. That file and `recorded/list.bin` are answers of a real kubelet:
the same pods in another order. Replies are encoded from the API's field numbers, with none of the exporter's code.
"""

import json
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

RECORDED = (Path(__file__).parent / "recorded/list.bin").read_bytes()

# Field name: its number, and for a message its own fields. From the kubelet's podresources/v1/api.proto.
_CLAIMED = {"cdi_devices": (1, {"name": (1,)}), "driver_name": (2,), "pool_name": (3,), "device_name": (4,)}
_CLAIM = {"claim_name": (2,), "claim_namespace": (3,), "claim_resources": (4, _CLAIMED | {"share_id": (5,)})}
_DEVICES = {"resource_name": (1,), "device_ids": (2,), "topology": (3, {"nodes": (1, {"ID": (1,)})})}
_CONTAINER = {"name": (1,), "devices": (2, _DEVICES), "cpu_ids": (3,), "dynamic_resources": (5, _CLAIM)}
_LIST = {"pod_resources": (1, {"name": (1,), "namespace": (2,), "containers": (3, _CONTAINER)})}


def recorded_pods():
    """The pods of `RECORDED` as data, to take from or add to."""
    return json.loads((Path(__file__).parent / "recorded/list.json").read_text())["pod_resources"]


def pod(namespace, name, *containers):
    return {"name": name, "namespace": namespace, "containers": list(containers)}


def container(name, *device_ids, resource="gpu.intel.com/xe", claims=()):
    """A container with device plugin ids such as `card0-0`, and DRA claims made by `claim`."""
    devices = [{"resource_name": resource, "device_ids": [device]} for device in device_ids]
    return {"name": name, "devices": devices, "dynamic_resources": list(claims)}


def claim(namespace, name, *devices, driver="gpu.intel.com"):
    """A DRA claim on devices named like `0000-03-00-0-0xe211`. CDI names pile up in it, as in the real kubelet's."""
    cdi = [{"name": f"intel.com/gpu={device}"} for device in devices]
    resources = [
        {"cdi_devices": cdi[: index + 1], "driver_name": driver, "pool_name": "node", "device_name": device}
        for index, device in enumerate(devices)
    ]
    return {"claim_name": name, "claim_namespace": namespace, "claim_resources": resources}


def encode(pods):
    """The bytes of a `List` reply."""
    return _message({"pod_resources": pods}, _LIST)


def _message(data, fields):
    parts = []
    for key in sorted(data, key=lambda key: fields[key][0]):
        number, *nested = fields[key]
        for item in data[key] if isinstance(data[key], list) else [data[key]]:
            if isinstance(item, int):
                parts += [varint(number << 3), varint(item)]
                continue
            body = _message(item, *nested) if nested else item if isinstance(item, bytes) else item.encode()
            parts += [varint(number << 3 | 2), varint(len(body)), body]
    return b"".join(parts)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def _padded(reply, size):
    """The reply after as many pods without a GPU as fit in `size` bytes: a reader that stops early finds no holder."""

    def filler(index):
        devices = {"resource_name": "example.com/nic", "device_ids": [f"vf-{n:060}" for n in range(60)]}
        return encode([pod("filler", f"filler-{index:06}", {"name": "main", "devices": [devices]})])

    first = filler(0)
    count = (size - len(reply)) // len(first)
    return b"".join(first.replace(b"filler-000000", b"filler-%06d" % index) for index in range(count)) + reply


def link_log(folder, namespace, name, container_name, container_id, restarts=0):
    """The link that a kubelet makes to a container's log, after kuberuntime's legacy.go and helpers.go."""
    link = Path(folder, f"{name}_{namespace}_{container_name}-{container_id}"[:251] + ".log")
    uid = "0f3c1b9e-7a52-4d7c-9c1e-5b0a6f1d2e34"
    link.symlink_to(f"/var/log/pods/{namespace}_{name}_{uid}/{container_name}/{restarts}.log")
    return link


class Kubelet:
    """A context manager. Assign to these at any time:

    pods          a list of pods, or the reply's bytes (`RECORDED`, or junk)
    rate_limited  answer RESOURCE_EXHAUSTED
    hanging       answer nothing until this is false again, or the caller gives up
    size          grow the reply to within 4 KiB below this many bytes, such as `16 << 20`

    `calls` counts requests. The socket is in a folder of its own unless one is given. `links` is for `link_log`.
    """

    def __init__(self, pods=RECORDED, socket=None):
        self.pods, self.rate_limited, self.hanging, self.size, self.calls = pods, False, False, 0, 0
        self._folder = tempfile.TemporaryDirectory(prefix="kubelet-")  # pytest's paths can be too long for a socket
        self.socket = Path(socket or Path(self._folder.name, "kubelet.sock"))
        self.links = Path(self._folder.name, "containers")
        self.links.mkdir()
        self._server = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._folder.cleanup()

    def start(self):
        self._server = grpc.server(ThreadPoolExecutor(8))
        methods = {"List": grpc.unary_unary_rpc_method_handler(self._list)}
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)])
        self._server.add_insecure_port(f"unix:{self.socket}")
        self._server.start()

    def stop(self):
        """Drop every connection and remove the socket."""
        if self._server:
            self._server.stop(None).wait()
            self._server = None
            self.socket.unlink(missing_ok=True)

    def restart(self):
        """Come back on a new socket at the same path."""
        self.stop()
        self.start()

    def _list(self, _request, context):
        self.calls += 1
        ended = threading.Event()
        if not context.add_callback(ended.set):
            ended.set()
        while self.hanging and not ended.wait(0.05):
            pass
        if self.rate_limited:
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")
        pods = self.pods
        reply = pods if isinstance(pods, bytes) else encode(pods)
        return _padded(reply, self.size) if self.size else reply
