"""A stand-in for the parts of the API server that the exporter uses, on loopback."""

import json
import queue
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


def pod(namespace, name, containers=None, *, labels=None, owner=None, phase="Running"):
    """A pod's JSON. `containers` maps names to ids, and `owner` is a kind and a name."""
    owners = [{"kind": owner[0], "name": owner[1], "controller": True}] if owner else []
    statuses = [{"name": key, "containerID": f"containerd://{value}"} for key, value in (containers or {}).items()]
    metadata = {"namespace": namespace, "name": name, "uid": f"uid-{name}", "labels": labels or {}}
    return {
        "metadata": metadata | {"ownerReferences": owners},
        "status": {"phase": phase, "containerStatuses": statuses},
    }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, body, retry_after=None):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if isinstance(body, str) else "application/json")
        if retry_after is not None:
            self.send_header("Retry-After", retry_after)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def serve(self):
        api, url = self.server.api, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        api.requests.append((self.command, url.path, query))
        api.times.append(time.monotonic())
        api.peers.add(self.client_address)
        if api.pauses:  # as its priority and fairness filter answers
            self.reply(429, "Too many requests, please try again later.\n", api.pauses.pop(0))
        elif status := api.failing or (401 if self.headers.get("Authorization") != f"Bearer {api.token}" else None):
            self.reply(status, {"message": "refused by the test"})
        elif query.get("watch"):
            self.watch(api, int(query["resourceVersion"]))
        elif url.path == "/api/v1/pods":
            self.reply(200, {"metadata": {"resourceVersion": str(len(api.history))}, "items": list(api.pods.values())})
        elif url.path == "/api/v1/nodes":
            node = {"metadata": {"name": "node-1"}, "status": {"conditions": api.conditions}}
            self.reply(200, {"metadata": {}, "items": [node]})
        elif self.command == "GET":
            found = api.pods.get(tuple(url.path.split("/")[4::2]))
            self.reply(200 if found else 404, found or {"message": "no such pod"})
        else:
            if self.command == "POST":
                api.events.append(body)
            else:
                api.conditions += body["status"]["conditions"]
                body = {"status": {"conditions": list({each["type"]: each for each in api.conditions}.values())}}
            self.reply(200, body)

    do_GET = do_POST = do_PATCH = serve

    def watch(self, api, version):
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        events = queue.SimpleQueue()
        with api.lock:
            expired = [{"type": "ERROR", "object": {"code": 410, "message": "too old"}}, None]
            for event in expired if version < api.oldest else api.history[version:]:
                events.put(event)
            api.watchers.append(events)
        while event := events.get():
            line = json.dumps(event).encode() + b"\n"
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        self.wfile.write(b"0\r\n\r\n")


class ApiServer:
    """A context manager. Give the exporter `env`. `tls` is a certificate and key; `cluster` adds to its kubeconfig."""

    def __init__(self, folder, pods=(), tls=None, cluster=None):
        self.pods, self.history, self.watchers = {}, [], []
        self.requests, self.events, self.conditions = [], [], []
        self.failing = None  # a status for every request
        self.pauses = []  # a Retry-After for each of the next requests, which get 429
        self.times, self.peers = [], set()  # when each request came, and from which addresses
        self.oldest = 0  # watches from before this version get 410
        self.lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.api, self._server.handle_error = self, lambda *_: None
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self._cluster = {"server": f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"} | (cluster or {})
        self._kubeconfig = folder / "kubeconfig"
        self.env = {"KUBECONFIG": str(self._kubeconfig)}
        self.rotate_token("first")
        for each in pods:
            self.put(each)

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.end_watches()
        self._server.shutdown()
        self._server.server_close()

    def statuses(self, condition):
        """Each that was written for it."""
        return [each["status"] for each in self.conditions if each["type"] == condition]

    def rotate_token(self, token):
        self.token = token
        config = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": self._cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
        }
        self._kubeconfig.write_text(json.dumps(config))

    def put(self, manifest):
        self.pods[manifest["metadata"]["namespace"], manifest["metadata"]["name"]] = manifest
        self._announce("MODIFIED", manifest)

    def delete(self, namespace, name):
        self._announce("DELETED", self.pods.pop((namespace, name)))

    def _announce(self, kind, manifest):
        with self.lock:
            metadata = manifest["metadata"] | {"resourceVersion": str(len(self.history) + 1)}
            self.history.append({"type": kind, "object": manifest | {"metadata": metadata}})
            for watcher in self.watchers:
                watcher.put(self.history[-1])

    def end_watches(self):
        with self.lock:
            while self.watchers:
                self.watchers.pop().put(None)
