"""The API server, in raw JSON: the client's generated models and API classes would more than double our memory."""

import json
import os
import threading
from collections.abc import Iterator
from typing import Any

from exporter.lazy_import import not_yet

_TIMEOUT = (5, 30)  # to connect, and between bytes
_UNUSED_PARTS = ("dynamic", "watch", "stream", "leaderelection", "informer")


class ApiError(Exception):
    """A request to the API server failed. Its status is 0 if there was no answer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def passing(self) -> bool:
        """Whether the same request may work later."""
        return self.status in (0, 401, 429) or self.status >= 500


def has_credentials() -> bool:
    return any(map(os.environ.get, ("KUBERNETES_SERVICE_HOST", "KUBECONFIG"))) or os.path.exists(
        os.path.expanduser("~/.kube/config")
    )


class KubernetesApi:
    """
    A client of the API server.

    Every failure is an ApiError. The library is imported on first use, by the thread that needs it.
    """

    def __init__(self) -> None:
        self._client: Any = None
        self._lock = threading.Lock()

    def _connect(self) -> Any:
        with self._lock:
            if self._client is None:
                with not_yet(*(f"kubernetes.{name}" for name in _UNUSED_PARTS)):
                    from kubernetes import client, config

                configuration = client.Configuration()
                try:
                    config.load_incluster_config(configuration)  # reads the token again each minute
                except config.ConfigException:
                    path = os.environ.get("KUBECONFIG") or None
                    config.load_kube_config(path, client_configuration=configuration, persist_config=False)
                configuration.retries = False
                self._client = client.ApiClient(configuration)
            return self._client

    def _open(self, method: str, path: str, query: dict[str, str], body: object, timeout: tuple[float, float]) -> Any:
        client = self._connect()
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": "application/json", "Content-Type": kind}
        request = client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params=headers,
            body=body,
            auth_settings=["BearerToken"],
        )
        response = client.call_api(*request, _request_timeout=timeout).response
        if response.status >= 300:
            if response.status == 401:  # the token has been replaced
                self._client = None
            try:
                message = json.loads(response.data)["message"]
            except (ValueError, KeyError, TypeError):
                message = response.reason
            raise ApiError(f"the API server answered {response.status}: {message}", response.status)
        return response

    def request(self, method: str, path: str, body: object = None, **query: str) -> Any:
        try:
            return json.loads(self._open(method, path, query, body, _TIMEOUT).data)
        except Exception as error:
            raise _as_api_error(error) from None

    def watch(self, path: str, seconds: int, **query: str) -> Iterator[Any]:
        """The events of one watch, which the server ends after `seconds`."""
        try:
            query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(seconds)}
            response = self._open("GET", path, query, None, (_TIMEOUT[0], seconds + _TIMEOUT[1]))
            try:
                yield None  # it is open
                rest = b""
                while chunk := response.read1(65536):
                    *lines, rest = (rest + chunk).split(b"\n")
                    yield from (json.loads(line) for line in lines if line.strip())
            finally:
                response.close()
                response.release_conn()
        except Exception as error:
            raise _as_api_error(error) from None


def _as_api_error(error: Exception) -> ApiError:
    """Only the kind of a foreign error is kept: its text may hold a kubeconfig's secrets, or change each time."""
    return error if isinstance(error, ApiError) else ApiError(f"the API server can't be asked ({type(error).__name__})")
