"""Formulas as one Python function, which takes microseconds where evaluating them takes long."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

from workbench.backends.opencl.codegen.formulas import (
    CALL,
    MISFITS,
    Formula,
    in_evaluation_order,
    require_equal,
    tuple_of,
)

_OPERATORS: dict[Any, str] = {
    operator.add: "{} + {}",
    operator.sub: "{} - {}",
    operator.mul: "{} * {}",
    operator.floordiv: "{} // {}",
    operator.mod: "{} % {}",
    operator.getitem: "{}[{}]",
}
_COMPARISONS: dict[Any, str] = {
    operator.eq: "{} == {}",
    operator.ne: "{} != {}",
    operator.lt: "{} < {}",
    operator.le: "{} <= {}",
    operator.gt: "{} > {}",
    operator.ge: "{} >= {}",
}


def compile_formulas(guards: Iterable[Formula], result: Any) -> Callable[..., Any]:
    """A function of the values of `CALL`. It gives that of `result`, or None if a guard fails.

    Its text holds only names that are made here, so nothing of a model can become code.
    """
    names = {each: f"v{number}" for number, each in enumerate(CALL)}
    constants: dict[str, Any] = {"MISFITS": MISFITS}

    def name_of(item: Any) -> str:
        if type(item) is Formula:
            return names[item]
        if type(item) in (int, bool):
            return f"({item})"
        constants[name := f"c{len(constants)}"] = item
        return name

    lines = [f"def evaluate({', '.join(names.values())}):", " try:"]
    for step in in_evaluation_order([*guards, result]):
        if step in names:
            continue
        names[step] = name = f"v{len(names)}"
        arguments = list(map(name_of, step.arguments))
        if step.function is require_equal and _is_comparison(step.arguments[0]):
            lines.append(f"  if {'not ' * bool(step.arguments[1])}{arguments[0]}: return None")
        elif step.function is require_equal:
            lines.append("  if {} != {}: return None".format(*arguments))
        elif step.function is tuple_of:
            lines.append(f"  {name} = ({''.join(each + ', ' for each in arguments)})")
        elif step.function in _COMPARISONS:  # only a guard reads it, so it needs no variable
            names[step] = f"({_COMPARISONS[step.function].format(*arguments)})"
        elif step.function in _OPERATORS:
            lines.append(f"  {name} = {_OPERATORS[step.function].format(*arguments)}")
        else:
            lines.append(f"  {name} = {name_of(step.function)}({', '.join(arguments)})")
    lines += [f"  return {name_of(result)}", " except MISFITS: return None"]
    exec(compile("\n".join(lines), "<formulas of a plan>", "exec"), constants)
    evaluate: Callable[..., Any] = constants["evaluate"]
    return evaluate


def _is_comparison(item: Any) -> bool:
    return type(item) is Formula and item.function in _COMPARISONS
