"""Prints what `harness doctor` found, as a table for people to read."""

from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from harness.commands.doctor import DoctorReport, FoundProgram, FoundSdk, HostSummary
from harness.model.results import GpuDevice, counted
from harness.report import error_line, one_line
from harness.toolchains import system_title

_Row = tuple[str, str]


def print_doctor_report(console: Console, found: DoctorReport) -> None:
    """Print the host, its compilers, toolkits, devices and tools, and whatever is missing."""
    sections: dict[str, Sequence[_Row]] = {
        "host": [*_host_rows(found.host)],
        "compilers": [
            (_named(each), f"C++{', '.join(map(str, each.standards))}  {each.path}")
            for each in found.compilers
        ],
        "toolkits": [row for each in found.toolkits for row in _toolkit_rows(each)],
        "devices": [(kind, _device(gpu)) for kind, gpus in found.devices.items() for gpu in gpus],
        "tools": [(_named(each), each.path or "") for each in found.tools],
        "installed on demand": [(each.name, each.text) for each in found.installable],
        "missing": [(each.name, each.text) for each in found.missing],
    }
    width = max(len(name) for rows in sections.values() for name, _ in rows)
    for heading, rows in sections.items():
        console.print(Text(heading, "bold"))
        for name, text in rows or [("none", "")]:
            console.print(one_line(f"  {name:{width}}  {text}".rstrip()))
    for error in found.errors:
        console.print(error_line(error))


def _host_rows(host: HostSummary) -> Iterator[_Row]:
    cores = counted(host.cores, "usable core")
    yield system_title(host.system), f"{host.processor}, {cores}, {_size(host.memory)} of memory"
    yield "cache", f"{host.cache}: {_size(host.cache_free)} free, limit {_size(host.cache_limit)}"


def _toolkit_rows(toolkit: FoundSdk) -> Iterator[_Row]:
    """Yield a toolkit's path, and what is known about the compilers and GPUs that it supports."""
    yield _named(toolkit), toolkit.path or ""
    if toolkit.architectures:
        ranges = ", ".join(f"{name}{versions}" for name, versions in toolkit.host_compilers.items())
        yield "  takes", f"{ranges}, up to C++{toolkit.highest_standard}"
        yield "  of those here", ", ".join(toolkit.accepts) or "none"
        yield "  builds for", " ".join(toolkit.architectures)


def _named(program: FoundProgram) -> str:
    return f"{program.name} {program.version or ''}".rstrip()


def _device(gpu: GpuDevice) -> str:
    architecture = gpu.architecture or (f"sm{gpu.capability}" if gpu.capability else "any")
    return f"{gpu.name} ({architecture}), driver {gpu.driver}"


def _size(size: int) -> str:
    return f"{size / 1e9:.1f} GB"
