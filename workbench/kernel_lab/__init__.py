"""Editing the kernels of a live executable. docs/kernel-lab.md describes it."""

from workbench.kernel_lab.attempt import Attempt
from workbench.kernel_lab.editor import KernelEditor

__all__ = ["Attempt", "KernelEditor"]
