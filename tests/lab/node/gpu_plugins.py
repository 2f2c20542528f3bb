"""Stand-ins for Intel's device plugin (card0, card1) and DRA driver (card2, card3)."""

import json
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from health_clients import DriverClient, PluginClient

pb = grpc.protos("plugins.proto")

KUBELET = Path("/var/lib/kubelet")
KUBECTL = ["kubectl", "--kubeconfig=admin.conf"]
SLICE = "lab-gpu.intel.com"
SHARES = 4
PLUGIN_CARDS = {0: "0000:03:00.0", 1: "0000:04:00.0"}
RESOURCES = {
    "xe": [f"card{card}-{share}" for card in PLUGIN_CARDS for share in range(SHARES)],
    "monitoring": ["all"],
    "i915_monitoring": ["all"],
    "xe_monitoring": ["all"],
}
DRA_CARDS = {"0000-05-00-0-0xe211": 2, "0000-06-00-0-0xe211": 3}
PASSED_THROUGH = "0000-07-00-0-0xe211"  # a pod that is given it cannot start


def nodes(card):
    return [f"/dev/dri/card{card}", f"/dev/dri/renderD{128 + card}"]


def card_of(share):
    return int(share.removeprefix("card").split("-")[0])


def unary(function, request=pb.Empty):
    return grpc.unary_unary_rpc_method_handler(
        lambda message, _: function(message), request.FromString, lambda reply: reply.SerializeToString()
    )


def serve(path, services):
    path.parent.mkdir(parents=True, exist_ok=True)
    handlers = [grpc.method_handlers_generic_handler(name, methods) for name, methods in services.items()]
    server = grpc.server(ThreadPoolExecutor(8), handlers)
    server.add_insecure_port(f"unix://{path}")
    server.start()
    return server


def allocate(request):
    reply = pb.AllocateOut()
    for wanted in request.containers:
        cards = PLUGIN_CARDS if "all" in wanted.ids else set(map(card_of, wanted.ids))
        paths = [path for card in cards for path in nodes(card)]
        reply.containers.add(devices=[pb.Node(container_path=p, host_path=p, permissions="rw") for p in paths])
    return reply


def device_plugin(resource, ids, client):
    def health(share):
        return "Healthy" if share == "all" else client.health(PLUGIN_CARDS[card_of(share)])

    def watch(_, context):
        sent = None
        while context.is_active():
            if (devices := pb.DeviceList(devices=[pb.Device(id=i, health=health(i)) for i in ids])) != sent:
                sent = devices
                yield devices.SerializeToString()
            time.sleep(0.5)

    methods = {
        "GetDevicePluginOptions": unary(lambda _: pb.Empty()),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(watch),
        "Allocate": unary(allocate, pb.AllocateIn),
    }
    path = KUBELET / "device-plugins" / f"{resource}.sock"
    hello = pb.Register(version="v1beta1", endpoint=path.name, resource_name=f"gpu.intel.com/{resource}")
    while True:
        server = serve(path, {"v1beta1.DevicePlugin": methods})
        try:
            with grpc.insecure_channel(f"unix://{path.with_name('kubelet.sock')}") as channel:
                channel.unary_unary("/v1beta1.Registration/Register")(hello.SerializeToString(), timeout=5)
            while path.exists():  # a starting kubelet deletes every plugin socket
                time.sleep(0.5)
        except grpc.RpcError:
            time.sleep(0.5)
        server.stop(0).wait()


def prepare(request):
    reply = pb.PrepareOut()
    for claim in request.claims:
        get = [*KUBECTL, "get", "resourceclaim", "-ojson", "-n", claim.namespace, claim.name]
        for result in json.loads(subprocess.check_output(get))["status"]["allocation"]["devices"]["results"]:
            name = result["device"]
            reply.claims[claim.uid].devices.add(
                requests=[result["request"]], pool=result["pool"], device=name, cdi_ids=[f"intel.com/gpu={name}"]
            )
    return reply


def unprepare(request):
    return pb.UnprepareOut(claims={claim.uid: pb.Empty() for claim in request.claims})


def dra_driver():
    """Returns once the kubelet has accepted the driver."""
    accepted = threading.Event()

    def notified(_):
        accepted.set()
        return pb.Empty()

    devices = [
        {"name": name, "containerEdits": {"deviceNodes": [{"path": path} for path in nodes(card)]}}
        for name, card in DRA_CARDS.items()
    ]
    Path("/run/cdi").mkdir(exist_ok=True)
    Path("/run/cdi/gpu.json").write_text(
        json.dumps({"cdiVersion": "0.6.0", "kind": "intel.com/gpu", "devices": devices})
    )
    path = KUBELET / "plugins_registry" / "gpu.intel.com.sock"
    info = pb.PluginInfo(type="DRAPlugin", name="gpu.intel.com", endpoint=str(path), versions=["v1.DRAPlugin"])
    registration = {"GetInfo": unary(lambda _: info), "NotifyRegistrationStatus": unary(notified)}
    dra = {"NodePrepareResources": unary(prepare, pb.Claims), "NodeUnprepareResources": unary(unprepare, pb.Claims)}
    server = serve(
        path, {"pluginregistration.Registration": registration, "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin": dra}
    )
    accepted.wait()
    return server


def resource_slice(client):
    def device(name):
        health, fields = client.fields(name)
        address = "{}:{}:{}.{}".format(*name.split("-"))
        facts = {"pciAddress": address, "driver": "xe" if name in DRA_CARDS else "vfio-pci", "health": health}
        return {"name": name, "attributes": {key: {"string": value} for key, value in facts.items()}, **fields}

    pool = {"name": "lab", "generation": 1, "resourceSliceCount": 1}
    devices = list(map(device, [*DRA_CARDS, PASSED_THROUGH]))
    spec = {"driver": "gpu.intel.com", "nodeName": "lab", "pool": pool, "devices": devices}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": SLICE}, "spec": spec}


def publish(client):
    """Again whenever it changes, and when a starting kubelet has deleted the node's ResourceSlices."""
    while True:
        published = resource_slice(client)
        subprocess.run([*KUBECTL, "apply", "-f", "node/dra.yaml", "-f", "-"], input=json.dumps(published), text=True)
        with subprocess.Popen([*KUBECTL, "wait", "--for=delete", "--timeout=1h", f"resourceslice/{SLICE}"]) as wait:
            while wait.poll() is None and resource_slice(client) == published:
                time.sleep(0.2)
            wait.kill()
        time.sleep(2 * (resource_slice(client) == published))


if __name__ == "__main__":
    plugin_client = PluginClient("plugin")
    for item in RESOURCES.items():
        threading.Thread(target=device_plugin, args=(*item, plugin_client), daemon=True).start()
    server = dra_driver()
    publish(DriverClient("dra"))
