"""Flags, variables and the file: which wins, how people spell them, and what they are told when they are wrong."""

import argparse
import re
from pathlib import Path

import pytest

from exporter.config import sources
from exporter.config.settings import DECLARATIONS
from exporter.config.values import UsageError
from exporter.simulator import scenario


@pytest.fixture
def read(tmp_path):
    def read(*flags, file=None, **variables):
        if file is not None:
            path = tmp_path / "settings.yaml"
            path.write_bytes(file if isinstance(file, bytes) else file.encode())
            flags = (*flags, f"--config.file={path}")
        parser = argparse.ArgumentParser()
        sources.add_flags(parser, (), {})
        return sources.gather(parser.parse_args(sources.normalise_flags(list(flags))), variables, {}, scenario.load)

    return read


def test_defaults(read):
    settings = read()
    assert (settings.web_listen_address, settings.interval, settings.gpus) == (("", 9401), 5, None)
    assert (settings.holder_labels, settings.on_demand, settings.scenario) == (True, False, None)
    assert settings.kubernetes_ignore_pods == ("intel-xpumd/*",)
    assert "power" in settings.families
    assert "each_engine" not in settings.families


def test_a_flag_beats_its_variable_which_beats_the_file(read):
    file = "interval: 3s\nlog: {level: debug}"
    assert read(file=file).interval == 3
    assert read(file=file, SYSMAN_EXPORTER_INTERVAL="2s").interval == 2
    settings = read("--interval=1s", file=file, SYSMAN_EXPORTER_INTERVAL="2s")
    assert (settings.interval, settings.log_level) == (1, "debug")


def test_node_name_is_the_last_resort(read):
    assert read(NODE_NAME="downward").node_name == "downward"
    assert read(file="node-name: filed", NODE_NAME="downward").node_name == "filed"


def test_variables_that_kubernetes_injects_are_ignored(read):
    assert read(SYSMAN_EXPORTER_PORT="tcp://10.0.0.1:9401", SYSMAN_EXPORTER_SERVICE_HOST="10.0.0.1") == read()


def test_an_empty_variable_is_unset_unless_empty_means_something(read):
    names = ("INTERVAL", "WEB_LISTEN_ADDRESS", "KUBERNETES_IGNORE_PODS", "KUBELET_SOCKET")
    settings = read(**{f"SYSMAN_EXPORTER_{name}": "" for name in names})
    assert (settings.interval, settings.web_listen_address) == (5, None)
    assert (settings.kubernetes_ignore_pods, settings.kubelet_socket) == ((), "")


def test_a_repeated_list_adds_up_and_another_flag_is_replaced(read):
    settings = read("--gpus=0", "--gpus=2", "--interval=1", "--interval=2", "--on-demand", "--no-on-demand")
    assert (settings.gpus, settings.interval, settings.on_demand) == ({0, 2}, 2, False)


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("interval", "5", 5),
        ("interval", "500ms", 0.5),
        ("interval", "2.5 S", 2.5),
        ("interval", "1m30s", 90),
        ("interval", "2 minutes", 120),
        ("health.error-hold", "1d", 86400),
        ("on-demand", "yes", True),
        ("on-demand", "On", True),
        ("holder-labels", "NO", False),
        ("holder-labels", "0", False),
        ("gpus", "0000:13:00.0", {"0000:13:00.0"}),  # the number 780 to YAML 1.1
        ("gpus", "0A:00.0, 0001:B3:00.1", {"0000:0a:00.0", "0001:b3:00.1"}),
        ("gpus", "00000000:4D:00.0", {"0000:4d:00.0"}),
        ("gpus", "0 - 2,5", {0, 1, 2, 5}),
        ("gpus", "0\N{EN DASH}1", {0, 1}),
        ("gpus", "ALL", None),
        ("families.enable", "Each-Engine", ("each_engine",)),
        ("families.disable", "fans pcie,", ("fans", "pcie")),
        ("web.listen-address", "9500", ("", 9500)),
        ("web.listen-address", "localhost:9500", ("localhost", 9500)),
        ("node-name", "007", "007"),
        ("node-name", "no", "no"),
        ("log.level", "WARN", "warn"),
    ],
)
def test_a_value_means_the_same_as_flag_variable_and_key(read, name, text, expected):
    declaration = DECLARATIONS[name]
    nested = "".join(f"\n{'  ' * depth}{key}:" for depth, key in enumerate(name.split(".")))
    for settings in (
        read(f"--{name}={text}"),
        read(f"--{name.replace('-', '_')}={text}"),
        read(**{declaration.variable: text}),
        read(file=f"{name}: {text}"),
        read(file=f"{nested.replace('-', '_').upper()} {text}"),
    ):
        assert getattr(settings, declaration.attribute) == expected


FILE = '# Réglages\nweb:\n  listen-address: "[::1]:9500"\ngpus:\n  - 0000:13:00.0\n  - 1\nno-holder-labels: yes\nlog:\n'


@pytest.mark.parametrize(
    "content",
    [
        FILE.encode(),
        FILE.encode("utf-8-sig"),
        FILE.replace("\n", "\r\n").encode("utf-8-sig"),
        FILE.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + FILE).encode("utf-16-be"),
        f"---\n{FILE}...\n---\n".encode(),
        b'{"web": {"listen_address": "[::1]:9500"}, "gpus": ["13:00.0", 1], "holder-labels": false}',
    ],
    ids=["utf-8", "bom", "crlf", "utf-16", "big-endian", "markers", "json"],
)
def test_files_as_editors_save_them(read, content):
    settings = read(file=content)
    assert (settings.web_listen_address, settings.gpus) == (("::1", 9500), {"0000:13:00.0", 1})
    assert settings.holder_labels is False


def _laughs(first, levels):
    lines = [f"l{level}: &l{level} [{', '.join([f'*l{level - 1}'] * 9)}]" for level in range(1, levels)]
    return "\n".join([f"l0: &l0 {first}", *lines])


REFUSED_FILES = {
    "intervall: 5s": "unknown key 'intervall'; did you mean interval?",
    "web: {listenAddress: ':1'}": "did you mean web.listen-address?",
    "watch-pods: true": "did you mean kubernetes.watch-pods?",
    "log: debug": "log: expected 'key: value' lines, with the keys level, format",
    "config: {file: other.yaml}": "unknown key 'config.file'",
    "interval: 1s\ninterval: 2s": "line 2: 'interval' is there twice",
    "log.level: info\nlog: {level: debug}": "log.level is there twice",
    "interval: [1s, 2s]": "interval: expected one value",
    "interval: soon": "settings.yaml: interval: bad value 'soon'",
    "- interval": "expected one document",
    "interval: 1s\n---\ninterval: 2s": "expected one document",
    "log:\n\tlevel: info": "indent with spaces",
    "log:\n  level:\N{NO-BREAK SPACE}info": "line 2: there is a no-break space",
    "```yaml\ninterval: 1s\n```": "take out the lines of ```",
    "web:\n  listen-address: [::1]:9401": "put quotes around an IPv6 address",
    "kubernetes:\n  ignore-pods: *any": "put quotes around text that starts with *",
    "# é".encode("latin-1"): "not text in UTF-8",
    "#" * (2**20 + 1): "larger than 1 MiB",
    "gpus: " + "[" * 30 + "]" * 30: "nested deeper than 20 levels",
    "gpus: " + "[" * 100_000: "nest",
    _laughs("ha", 12): "more than 100000 values",
    _laughs("a" * 500_000, 4): "more than 100000 values",
    f"gpus: 'x{' ' * 1_000_000}y'": "'x' is not an index",
}


@pytest.mark.parametrize(("content", "message"), REFUSED_FILES.items(), ids=REFUSED_FILES.values())
def test_a_bad_file_is_refused_with_the_cause(read, content, message):
    with pytest.raises(UsageError, match=re.escape(message)) as refusal:
        read(file=content)
    assert len(str(refusal.value)) < 400


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--interval=0", "--interval: bad value '0': expected a duration from 100ms to 2m"),
        ("--interval=-5s", "expected a duration such as"),
        ("--interval=1,5s", "expected a duration such as"),
        ("--interval=nan", "expected a duration such as"),
        ("--on-demand=maybe", "expected true or false"),
        ("--families.disable=fans,temprature", "did you mean temperature?"),
        ("--log.format=jsn", "did you mean json?"),
        ("--gpus=3-1", "'3-1' is not an index"),
        ("--gpus=0-999999", "'0-999999' is not an index"),
        ("--gpus=03:00", "'03:00' is not a PCI address"),
        ("--web.listen-address=:70000", "expected an address"),
        ("--web.listen-address=::1:9401", "[::1]:9401"),
        ("--kubernetes.ignore-pods=kube-system", "did you mean kube-system/*?"),
        ("--kubernetes.pod-labels=a=b", "not a Kubernetes label key"),
        ("--node-name=a\udcffb", "not text"),
        ("--simulate=max1500x2", "did you mean max1"),
        ("--config.file=/nowhere.yaml", "/nowhere.yaml: No such file"),
        ("--config.file=/", "Is a directory"),
        ("--config.file=/dev/zero", "larger than 1 MiB"),
        ("--families.enable=fans --families.disable=fans", "both name fans"),
        ("--families.disable=device", "can't be turned off"),
        ("--sidecar", "needs POD_NAME and POD_NAMESPACE"),
        ("--kubernetes.pod-labels=team", "needs kubernetes.watch-pods"),
        ("--kubernetes.report-health --families.disable=health", "needs the family health"),
    ],
    ids=ascii,
)
def test_a_bad_value_is_refused_with_the_cause(read, flags, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        read(*flags.split())


def test_a_bad_variable_is_named(read):
    with pytest.raises(UsageError, match="SYSMAN_EXPORTER_LOG_LEVEL: bad value 'loud'"):
        read(SYSMAN_EXPORTER_LOG_LEVEL="loud")


def test_the_manuals_file_means_what_it_says(read):
    manual = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    settings = read(file=re.search(r"# settings.yaml\n(.*?)```", manual, re.DOTALL)[1])
    assert (settings.web_listen_address, settings.gpus) == (("127.0.0.1", 9401), {"0000:13:00.0", 2, 3})
    assert "each_engine" in settings.families
