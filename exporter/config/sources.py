"""Gathers the settings: a flag beats its variable, which beats the file."""

import argparse
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from exporter.config import values, xpum, yamlfile
from exporter.config.settings import DECLARATIONS, Declaration, Settings
from exporter.config.values import UsageError, nearest, quoted
from exporter.families import FAMILIES

Given = dict[str, tuple[str, str]]  # by setting: its text, and where that came from


def add_flags(parser: argparse.ArgumentParser, shown: Collection[str], defaults: Mapping[str, str]) -> None:
    """Every setting is accepted, but the help has only those that are `shown`. `defaults` are a command's own."""
    group = parser.add_argument_group("settings", "Each is also a SYSMAN_EXPORTER_* variable and a key of the file.")
    for name, declaration in DECLARATIONS.items():
        default = defaults.get(name, declaration.default)
        default = f"on; --no-{name} turns it off" if default == "true" else default
        help_ = declaration.help + (f" (default: {default})" if default not in (None, "", "false") else "")
        help_ = help_ if name in shown else argparse.SUPPRESS
        common: dict[str, Any] = {"dest": f"setting {name}", "default": None}
        if declaration.is_switch:
            group.add_argument(f"--{name}", action="append_const", const="true", help=help_, **common)
            group.add_argument(f"--no-{name}", action="append_const", const="false", help=argparse.SUPPRESS, **common)
        else:
            group.add_argument(f"--{name}", action="append", metavar="VALUE", help=help_, **common)


def normalise_flags(arguments: list[str]) -> list[str]:
    """Takes underscores for hyphens, and a value after a switch (`--sidecar=false`), as Go programs do."""
    normal = []
    for argument in arguments:
        flag, equals, value = argument.partition("=")
        name = flag.removeprefix("--").replace("_", "-")
        if flag.startswith("--") and name.removeprefix("no-") in DECLARATIONS:
            argument = f"--{name}{equals}{value}"
            if equals and name in DECLARATIONS and DECLARATIONS[name].is_switch:
                argument = f"--{name}" if _parse(DECLARATIONS[name].parse, value, flag) else f"--no-{name}"
        normal.append(argument)
    return normal


def gather(
    flags: argparse.Namespace,
    environment: Mapping[str, str],
    defaults: Mapping[str, str],
    read_scenario: Callable[[str], object],
) -> Settings:
    """`defaults` are a command's own, and `read_scenario` is the simulator's. Raises UsageError."""
    given: Given = {}
    for name, declaration in DECLARATIONS.items():
        if texts := getattr(flags, f"setting {name}", None):
            given[name] = ",".join(texts) if declaration.is_list else texts[-1], f"--{name}"
            if len(set(texts)) > 1 and not declaration.is_list:  # a unit's or a chart's extra flags may override one
                print(f"sysman-exporter: --{name} is given more than once, and the last one counts", file=sys.stderr)
        elif (text := environment.get(declaration.variable)) is not None and (text or _may_be_empty(declaration)):
            given[name] = text, declaration.variable
    if path := given.get("config.file", ("", ""))[0].strip():
        given = _from_file(path) | given
    for name, declaration in DECLARATIONS.items():
        if environment.get(declaration.also):
            given.setdefault(name, (environment[declaration.also], declaration.also))
    given |= xpum.settings_from(environment, given)
    given = {name: (text, "the default") for name, text in defaults.items()} | given
    parsed = {DECLARATIONS[name].attribute: _parse(DECLARATIONS[name].parse, *given[name]) for name in given}
    if parsed.get("simulate"):
        parsed["scenario"] = _parse(read_scenario, *given["simulate"])
    settings = Settings(**parsed, simulates_watch=parsed.get("kubernetes_watch_pods", True))
    _check(settings)
    return settings


def _may_be_empty(declaration: Declaration) -> bool:
    """For other settings an empty variable is one that is not set."""
    return declaration.is_list or declaration.name in (
        "web.listen-address",
        "kubelet.socket",
        "kubelet.log-links",
        "path.kmsg",
        "state.directory",
        "health.socket",
        "health.relay",
        "web.user",
        "slurm.directory",
    )


def _parse(parse: Callable[[str], Any], text: str, where: str) -> Any:
    def checked(text: str) -> Any:
        if not re.sub("[\t\n\r\xa0]", " ", text).isprintable():
            raise ValueError("it has a character that is not text")
        return parse(text)

    return values.parsed(where, checked, text)


def _from_file(path: str) -> Given:
    given: Given = {}
    for key, value in _flatten(yamlfile.load(path), ""):
        name = key.lower().replace("_", "-")
        negated = name.startswith("no-") and name[3:] in DECLARATIONS and DECLARATIONS[name[3:]].is_switch
        name = name.removeprefix("no-") if negated else name
        beneath = [known for known in DECLARATIONS if f"{known}.".startswith(f"{name}.")]
        if value is None and beneath:
            continue
        if beneath and name not in DECLARATIONS:
            keys = ", ".join(known.removeprefix(f"{name}.") for known in beneath)
            raise UsageError(f"{path}: {key}: expected 'key: value' lines, with the keys {keys}")
        if name not in DECLARATIONS or name == "config.file":
            raise UsageError(f"{path}: unknown key {quoted(key)}{nearest(name, DECLARATIONS.keys() - {'config.file'})}")
        if name in given:
            raise UsageError(f"{path}: {name} is there twice")
        try:
            if isinstance(value, list) and len(value) > 1 and not DECLARATIONS[name].is_list:
                raise ValueError("expected one value")
            text = yamlfile.as_text(value)
            given[name] = str(not values.boolean(text)) if negated else text, f"{path}: {key}"
        except ValueError as error:
            raise UsageError(f"{path}: {key}: {error}") from None
    return given


_OF_PAIRS = ("billing.gpu-hour", "health.expected-versions")


def _flatten(mapping: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, dict) and (prefix + key.strip()).lower().replace("_", "-") in _OF_PAIRS:
            yield (
                prefix + key.strip(),
                [f"{name}={text if isinstance(text, str) else ''}" for name, text in value.items()],
            )
        elif isinstance(value, dict) and value:
            yield from _flatten(value, f"{prefix}{key.strip()}.")
        else:
            yield prefix + key.strip(), None if value == {} else value


def _check(settings: Settings) -> None:
    """What no single setting shows."""
    if both := set(settings.families_enable) & set(settings.families_disable):
        raise UsageError(f"families.enable and families.disable both name {', '.join(sorted(both))}")
    if any(FAMILIES[name].identifies for name in settings.families_disable):
        raise UsageError("families.disable: the family device can't be turned off, since it says which GPUs there are")
    if settings.sidecar and not (settings.pod_name and settings.pod_namespace):
        raise UsageError("--sidecar needs POD_NAME and POD_NAMESPACE, from the downward API")
    if settings.sidecar and settings.state_directory:
        raise UsageError("--sidecar gives no verdicts, so it has nothing to keep in state.directory")
    if settings.kubernetes_pod_labels and not (settings.kubernetes_watch_pods or settings.simulate):
        raise UsageError("kubernetes.pod-labels needs kubernetes.watch-pods")
    if settings.billing_team_label and not (settings.kubernetes_watch_pods or settings.simulate):
        raise UsageError("billing.team-label needs kubernetes.watch-pods")
    if settings.sidecar and (settings.billing_gpu_hour or settings.billing_kwh is not None):
        raise UsageError("--sidecar knows neither time held nor energy, so it has no use for prices")
    if settings.kubernetes_report_health and not settings.gives_verdicts:
        raise UsageError("kubernetes.report-health needs the family health")
    if settings.has_health_socket and not settings.gives_verdicts:
        raise UsageError("health.socket needs the family health")
