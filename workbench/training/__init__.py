"""Compiled training steps. See docs/training.md."""

from workbench.training.losses import cross_entropy, mean_squared_error
from workbench.training.optimizers import SGD, Adam, Optimizer
from workbench.training.trainer import Trainer

__all__ = ["SGD", "Adam", "Optimizer", "Trainer", "cross_entropy", "mean_squared_error"]
