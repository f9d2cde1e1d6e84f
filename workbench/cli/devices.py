"""`workbench devices`: the OpenCL devices of this machine, in the order of preference."""

from __future__ import annotations

import argparse

from workbench.backends.opencl.driver.device import Device
from workbench.backends.opencl.driver.discovery import choose_device, list_devices, why_unusable
from workbench.backends.opencl.kernels.families import TARGETS, load_family
from workbench.cli.options import check_output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", help="a number from the list, gpu, cpu, or part of a name (default: the best)"
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="test every kernel family on the device and measure its peaks (a few minutes)",
    )
    parser.add_argument(
        "--report",
        metavar="FILE",
        help="check, and write the device, each kernel's verdict and time, and the build logs as "
        "JSON, with no user name or folder",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.check or arguments.report:
        from workbench.bench.device_check import check_device

        path = arguments.report and check_output(arguments.report)
        report = check_device(choose_device(arguments.device))
        print(report)
        if path:
            report.save(path)
            print(f"The report is in {arguments.report}.")
        return 0 if report.passed else 1
    chosen = choose_device(arguments.device)
    for position, device in enumerate(list_devices()):
        print(f"{'*' if device == chosen else ' '} {position}: {device}")
        for label, text in _facts(device).items():
            print(f"     {label:<9} {text}")
    print("\n* is the one in use. Choose another with device=, --device or PYOPENCL_CTX.")
    return 0


def _facts(device: Device) -> dict[str, str]:
    memory = f"{device.memory_bytes / 2**30:.1f} GiB"
    targets = [name for name in TARGETS if not load_family(name).missing_extensions(device)]
    failure = why_unusable(device)
    return {
        "kind": f"{device.kind}, {device.compute_units} compute units, driver {device.driver}",
        "memory": memory + (", shared with the host" if device.shares_host_memory else ""),
        "types": "all" if device.has_doubles else "all but f64, which runs on the host",
        "targets": ", ".join(t + " (default)" * (t == device.default_target) for t in targets),
        "test": f"FAILED: {failure}" if failure else "passed",
    }
