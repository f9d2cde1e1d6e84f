"""PyTorch's side of the training benchmark: gradients and step times for a pretrained model.

Usage: python training_reference.py FOLDER resnet50|minilm
Needs torch and transformers, and none of this project; `training.py` starts it. It writes the
gradients to FOLDER/NAME.torch.npz, then times one step for each line of its standard input.
"""

import sys
import time

import numpy as np
import torch
import transformers

folder, name = sys.argv[1:]
inputs = {k: torch.from_numpy(v) for k, v in np.load(f"{folder}/{name}.inputs.npz").items()}
if name == "resnet50":
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    inputs = {"pixel_values": inputs["x"]}
else:
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
model.eval()
shape = model(**inputs)[0].shape
seed = torch.from_numpy(np.random.default_rng(0).standard_normal(shape, np.float32))


def step():
    model.zero_grad()
    model(**inputs)[0].backward(seed)


step()
weights = {key: w for key, w in model.named_parameters() if w.grad is not None}
arrays = {f"weight {key}": w.detach().numpy() for key, w in weights.items()}
arrays |= {f"gradient {key}": w.grad.numpy() for key, w in weights.items()}
np.savez(f"{folder}/{name}.torch.npz", seed=seed.numpy(), **arrays)
print("ready", flush=True)
for _ in sys.stdin:
    began = time.perf_counter()
    step()
    print(time.perf_counter() - began, flush=True)
