"""Sequences."""


def as_operand(item):
    return item
