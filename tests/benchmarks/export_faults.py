"""Plants faults in exports, and checks that `compare` traces each to its line.

    python -m tests.benchmarks.export_faults [NAME ...]

It needs torch, onnxscript and transformers. The models are transformers' own classes, with few
layers and seeded weights, and the ResNet of the tests. Each fault has a correct twin, which must
raise no alarm at any extents. The exit status is 1 if a case fails.
"""

import copy
import linecache
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import transformers as hf
from torch import nn

import workbench as wb
from tests.pytorch import nets

SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"intermediate_size": 64, "initializer_range": 0.2}


class Text(nn.Module):
    """A sentence embedding, with the mistakes that people make around a transformer."""

    def __init__(self, model, fault):
        super().__init__()
        self.model, self.fault = model, fault

    def forward(self, ids, mask):
        if self.fault == "truncate" and ids.shape[1] > 6:  # fault: truncate
            mask = mask * (torch.arange(ids.shape[1]) < 2)  # fault: truncate
        hidden = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
        if self.fault == "mean":
            return hidden.sum(1) / int(ids.shape[1])  # fault: mean
        if self.fault == "last":
            return hidden[:, int(ids.shape[1]) - 1]  # fault: last
        if self.fault == "reshape":
            return hidden.reshape(len(hidden), int(ids.shape[1]), 4, 8).amax(3)  # fault: reshape
        return hidden.mean(1)


class Image(nn.Module):
    def __init__(self, model, fault):
        super().__init__()
        self.model, self.fault = model, fault

    def forward(self, x):
        if self.fault == "shrink" and x.shape[2] > 40:  # fault: shrink
            x = nn.functional.avg_pool2d(x, 2)  # fault: shrink
        return self.model(x).last_hidden_state


def bert(fault=""):
    return Text(hf.BertModel(hf.BertConfig(vocab_size=20, **SMALL), False), fault)


def gpt2(fault=""):
    config = hf.GPT2Config(vocab_size=20, n_embd=32, n_layer=2, n_head=4, use_cache=False)
    return Text(hf.GPT2Model(config), fault)


def llama(fault=""):
    return Text(hf.LlamaModel(hf.LlamaConfig(vocab_size=20, use_cache=False, **SMALL)), fault)


def vit(fault=""):
    return Image(hf.ViTModel(hf.ViTConfig(image_size=32, patch_size=8, **SMALL), False), fault)


def resnet(fault=""):
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 2])
    return Image(hf.ResNetModel(config), fault)


def in_training(path):
    return lambda module: module.get_submodule(path).train()


def stale(path):
    return lambda module: module.get_submodule(path).weight.data.mul_(1.02)


def other_epsilon(path):
    return lambda module: setattr(module.get_submodule(path), "eps", 1e-2)


class Case(NamedTuple):
    """`spoil` changes the copy that is exported. `line` is a part of the line to be found."""

    make: Callable
    fault: str = ""
    spoil: Callable | None = None
    line: str = ""
    kind: str | None = None
    exporters: tuple[bool, ...] = (False, True)


OLD = (False,)  # torch's new exporter refuses these faults, or exports them correctly
CASES = {
    "bert": Case(bert),
    "gpt2": Case(gpt2),
    "llama": Case(llama),
    "vit": Case(vit),
    "resnet": Case(resnet),
    "small-resnet": Case(nets.ResNet),
    "bert-mean": Case(bert, "mean", None, "fault: mean", "length", OLD),
    "gpt2-last": Case(gpt2, "last", None, "fault: last", "length", OLD),
    "llama-reshape": Case(llama, "reshape", None, "fault: reshape", "length", OLD),
    "small-resnet-pool": Case(nets.ResNet, "length", None, "fault: length", "length", OLD),
    "bert-truncate": Case(bert, "truncate", None, "fault: truncate", "branch"),
    "resnet-shrink": Case(resnet, "shrink", None, "fault: shrink", "branch"),
    "bert-dropout": Case(
        bert, "", in_training("model.encoder.layer.1.output.dropout"), "self.dropout(", "dropout"
    ),
    "resnet-batch-norm": Case(
        resnet,
        "",
        in_training("model.encoder.stages.1.layers.1.layer.1.normalization"),
        "self.normalization(",
        "batch_norm",
        OLD,
    ),
    "llama-weight": Case(llama, "", stale("model.layers.1.mlp.up_proj"), "self.up_proj("),
    "gpt2-epsilon": Case(gpt2, "", other_epsilon("model.h.1.ln_2"), "self.ln_2("),
    "vit-epsilon": Case(vit, "", other_epsilon("model.layernorm"), "self.layernorm("),
}


def outcome(case, dynamo, path):
    """Whether the case passes, and what was found."""
    torch.manual_seed(0)
    module = case.make(case.fault).eval()
    exported = copy.deepcopy(module)
    if case.spoil:
        case.spoil(exported)
    inputs, axes = nets.text(7), nets.TEXT_AXES
    if not isinstance(module, Text):
        inputs = nets.image(32 if case.make is vit else 48)
        axes = {"x": {0: "batch"}} if case.make is vit else nets.IMAGE_AXES
    nets.export(exported, inputs, path, axes, dynamo)
    report = wb.compare(path, inputs, reference=module, other_extents=True)
    bad = report.first_bad
    if not case.line:
        passes = report.verdicts.ok and all(x.verdict == "right" for x in report.trials)
        return passes, f"{report.headline} {len(report.trials)} extents." if passes else report
    if bad is None:
        return False, report
    kind, location = bad.fault and bad.fault.kind, bad.location
    passes = case.line in linecache.getline(location.file, location.line) and kind == case.kind
    return passes, f"{kind or 'unnamed'}, {location.short}, {bad.module_path}" if passes else report


def main(names):
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        for name in names or CASES:
            for dynamo in CASES[name].exporters:
                passes, found = outcome(CASES[name], dynamo, Path(folder) / f"{name}.onnx")
                exporter = "torch.export" if dynamo else "TorchScript"
                print("ok  " if passes else "FAIL", f"{name:18} {exporter:12}", found, flush=True)
                failed += not passes
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
