"""The backend's passes, in order."""

from __future__ import annotations

from workbench.backends.opencl.passes.bf16 import MultiplyInBf16, StoreInBf16
from workbench.backends.opencl.passes.cached_attention import fuse_cached_attention
from workbench.backends.opencl.passes.concat_elision import ElideConcats
from workbench.backends.opencl.passes.decomposition import DecomposeDeclined, Tidy, legalize_for
from workbench.backends.opencl.passes.fusion import Fusion
from workbench.backends.opencl.plan.selection import Selector
from workbench.passes.specializing import Specialize
from workbench.rewrite import Pass


def lowering_passes(selector: Selector, precision: str = "f32") -> list[Pass]:
    """All that come before placement. They need only the description of a device."""
    family, device = selector.family, selector.device
    return [
        Specialize(),
        legalize_for(selector),
        Tidy(),
        fuse_cached_attention,
        *family.before_fusion(device),
        *([MultiplyInBf16(), StoreInBf16()] if precision == "bf16" else []),
        DecomposeDeclined(selector),
        Fusion(selector),
        *family.after_fusion(device),
        *([ElideConcats(selector)] if family.elides_concats else []),
    ]
