"""Sample the GPUs and publish their metrics until SIGTERM."""

import argparse
import logging
import os
import signal
from collections.abc import Callable

from exporter import __version__
from exporter.config.settings import Settings
from exporter.config.values import UsageError
from exporter.health.reporter import Reporter
from exporter.kubernetes_api import KubernetesApi, has_credentials
from exporter.model import NODE
from exporter.outputs.listener import Listener
from exporter.outputs.otlp import Pusher
from exporter.outputs.otlp_settings import otlp_settings
from exporter.outputs.routes import Routes
from exporter.outputs.webconfig import WebConfigFile
from exporter.sampling.loop import Loop
from exporter.sampling.sampler import Sampler

log = logging.getLogger(__name__)

_LAST_EXPORT_SECONDS = 3.0  # with the loop's own wait, a stop takes less than 5 s


def _resource(settings: Settings) -> dict[str, str]:
    # A node has one exporter, but any number of sidecars.
    instance = f"{settings.pod_namespace}/{settings.pod_name}" if settings.sidecar else settings.node_name
    return {
        "service.name": "sysman-exporter",
        "service.version": __version__,
        "service.instance.id": instance,
        NODE: settings.node_name,
    }


def _stop_pipe() -> tuple[int, Callable[[], None]]:
    """
    A descriptor that becomes readable at SIGTERM or SIGINT, and a function that makes it so.

    Any thread may get the signal. A Python handler would then wait for the main thread, which nothing has woken.
    """
    readable, writable = os.pipe()
    os.set_blocking(writable, False)
    signal.set_wakeup_fd(writable)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)

    def ask() -> None:
        os.write(writable, b"\0")

    return readable, ask


def run(settings: Settings, arguments: argparse.Namespace) -> int:
    stop_asked, ask_to_stop = _stop_pipe()
    otlp, web_config = otlp_settings(os.environ), WebConfigFile(settings.web_config_file)
    if not (otlp or settings.web_listen_address):
        raise UsageError("there is no output: set --web.listen-address or OTEL_EXPORTER_OTLP_ENDPOINT")
    real_watch = settings.kubernetes_watch_pods and (settings.kubelet_socket or not settings.simulate)
    if (real_watch or settings.kubernetes_report_health) and not has_credentials():
        raise UsageError("kubernetes.watch-pods and kubernetes.report-health need a service account or KUBECONFIG")

    sampler = Sampler(settings)
    loop = Loop(sampler, settings)
    if settings.simulate:
        log.warning("the GPUs are simulated, and every reading is made up")
    if address := settings.web_listen_address:
        try:
            listener = Listener(address, web_config, Routes(loop).answer)
        except (OSError, UnicodeError) as error:
            log.error("can't listen on %s:%d: %s", *address, getattr(error, "strerror", error))
            return 1
        listener.start()
        log.info("sysman-exporter %s serves %s/metrics", __version__, listener.url)
    if settings.kubernetes_report_health:
        reporter = Reporter(KubernetesApi(), settings.node_name, sampler.tenants.directory)
        loop.listeners.append(reporter.observe)
        sampler.sources["apiserver"] = lambda: reporter.up
    pusher = Pusher(otlp, _resource(settings), loop.latest) if otlp else None
    if pusher:
        sampler.sources["otlp"] = lambda: pusher.up
        pusher.start(loop.ready)

    loop.start(on_end=ask_to_stop)
    os.read(stop_asked, 1)
    failed = not loop.healthy
    loop.stop()
    if pusher and loop.ready.is_set():
        pusher.stop(loop.snapshot, _LAST_EXPORT_SECONDS)
    log.info("stopped")
    os._exit(int(failed))  # threads may be stuck on neighbours that hang, and have nothing to save
