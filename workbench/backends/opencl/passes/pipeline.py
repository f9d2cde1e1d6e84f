"""The backend's passes, in order."""

from __future__ import annotations

from workbench.backends.opencl.passes.concat_elision import ElideConcats
from workbench.backends.opencl.passes.decomposition import DecomposeDeclined, Tidy, legalize_for
from workbench.backends.opencl.passes.fusion import Fusion
from workbench.backends.opencl.plan.selection import Selector
from workbench.passes.specializing import Specialize
from workbench.rewrite import Pass


def lowering_passes(selector: Selector) -> list[Pass]:
    """All that come before placement. They need only the description of a device."""
    family, device = selector.family, selector.device
    return [
        Specialize(),
        legalize_for(selector),
        Tidy(),
        *family.before_fusion(device),
        DecomposeDeclined(selector),
        Fusion(selector),
        *family.after_fusion(device),
        *([ElideConcats(selector)] if family.elides_concats else []),
    ]
