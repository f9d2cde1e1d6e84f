"""Run by a Python that has Intel's `ngraph-core`: python real_ngraph.py FILE.json...

Prints each file's name and "ran", "read" or "refused". A FILE.npz beside it holds the inputs, and
the outputs go to FILE.out.npz. The package has no binding for its reader, so ctypes calls it.
"""

import ctypes
import os
import sys

import ngraph
import numpy as np

STRING_FROM_CHARS = "_ZNSsC1EPKcRKSaIcE"  # of the ABI before C++11
DESERIALIZE = "_ZN6ngraph11deserializeERKSs"
RAN, READ, REFUSED = 10, 11, 12  # exit codes that the library never uses itself
VERDICTS = {RAN: "ran", READ: "read"}


def deserialize(data, shared_pointer):
    string, allocator = ctypes.c_void_p(), ctypes.c_void_p()
    construct = ctypes.CDLL("libstdc++.so.6")[STRING_FROM_CHARS]
    construct(ctypes.byref(string), data, ctypes.byref(allocator))
    ctypes.CDLL("libngraph.so")[DESERIALIZE](shared_pointer, ctypes.byref(string))
    # No binding of 0.22 takes a raw function, so this one replaces what an empty binding holds:
    # after its Python header come the address and the two words of a shared pointer.
    x = ngraph.parameter([])
    function = ngraph.impl.Function(x, [x], "placeholder")
    held = (ctypes.c_void_p * 3).from_address(id(function) + object.__basicsize__)
    held[:] = [shared_pointer[0], *shared_pointer]
    return function


def attempt(path):
    """Never returns: objects made behind the bindings' back must not be torn down."""
    stem, shared_pointer = path[: -len(".json")], (ctypes.c_void_p * 2)()
    with open(path, "rb") as file:
        function = deserialize(file.read(), shared_pointer)
    if not os.path.exists(stem + ".npz"):
        os._exit(READ)
    computation = ngraph.runtime(backend_name="INTERPRETER").computation(function)
    np.savez(stem + ".out.npz", *computation(*np.load(stem + ".npz").values()))
    os._exit(RAN)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        if os.fork() == 0:  # a file that nGraph refuses aborts the process
            try:
                attempt(path)
            except Exception as error:
                print(path, error, file=sys.stderr, flush=True)
                os._exit(REFUSED)
        status = os.wait()[1]
        verdict = VERDICTS.get(os.WEXITSTATUS(status)) if os.WIFEXITED(status) else None
        print(os.path.basename(path), verdict or "refused", flush=True)
