"""The recording rules that keep the ledgers in Prometheus: their names and windows, for all who write or read them."""

from exporter.model import NODE, Metric, prometheus_name
from exporter.workloads import bill_metrics

INTERVAL = "5m"
RECENT = "15m"  # in which a series that is alive has a sample
LONGEST_OUTAGE = "3d"  # of Prometheus, that the rules' own series outlast

NODE_LABEL = prometheus_name(NODE)
PAYER = tuple(map(prometheus_name, bill_metrics.PAYER_LABELS))
SHEET_IN_ANY_CLUSTER = (NODE_LABEL, *bill_metrics.SHEET_LABELS)  # a ledger's name is random
SHEET = ("cluster", *SHEET_IN_ANY_CLUSTER)

MONTHS = f"period:{bill_metrics.START.prometheus}:min"  # by which the dashboard finds this month and the last
SINCE = "fleet:hw_gpu_bill_rules:since"  # when they have run without a longer outage
UNTIL = "fleet:hw_gpu_bill_rules:until"  # when they last ran


def kept(metric: Metric) -> str:
    """Each ledger's last value, also after its node has gone."""
    return f"ledger:{metric.prometheus}:kept"


def summed(metric: Metric) -> str:
    """The sum of all ledgers."""
    return f"period:{metric.prometheus}:sum"
