"""Pieces of PromQL that keep every query to this exporter's series, and count each of them once."""

NODE = "cluster, k8s_node_name"
GPU = f"{NODE}, pci_bdf"
TILE = f"{GPU}, hw_gpu_subdevice"
POD = "k8s_namespace_name, k8s_pod_name"
WORKLOAD = f"{POD}, slurm_job_id, hw_gpu_workload"

GENERAL = 'hw_gpu_task="general"'
IDLE = 0.01  # the busy share under which the rules call a GPU idle, too

# XPU Manager 2 uses some of the same names, but its hw_id is a UUID where ours is a PCI address.
OURS = 'hw_id=~".+:.+"'


class Scope:
    """Selects series within a dashboard's variables. "All" is `.*`, which also matches an absent label."""

    def __init__(self, *matchers: str) -> None:
        self.matchers = ('cluster=~"$cluster"', *matchers)

    def select(self, metric: str, *matchers: str) -> str:
        ours = (OURS,) if metric.startswith("hw_") else ()
        return f"{metric}{{{', '.join((*ours, *self.matchers, *matchers))}}}"

    def gauge(self, metric: str, by: str, *matchers: str) -> str:
        """One series for each set of `by`, whoever holds the GPU and whichever exporter pod reports it."""
        return f"max by ({by}) ({self.select(metric, *matchers)})"

    def rate(self, metric: str, by: str, *matchers: str, window: str = "$__rate_interval") -> str:
        """Like `gauge`, for a counter's slope."""
        return f"max by ({by}) (rate({self.select(metric, *matchers)}[{window}]))"

    def seen(self, metric: str, by: str, *matchers: str) -> str:
        """Like `gauge`, but the highest value within each step, so that a wide graph misses no short state."""
        within_step = f"max by ({by}) (max_over_time({self.select(metric, *matchers)}[$__interval]))"
        return f"({within_step} or {self.gauge(metric, by, *matchers)})"
