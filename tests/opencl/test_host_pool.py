import numpy as np

from workbench.backends.opencl.driver.host_pool import HostPool

SIZE = 100_000


def test_a_block_comes_back_only_when_its_last_view_has_gone():
    pool = HostPool()
    array, address = pool.take(SIZE)
    assert (array.ctypes.data, array.nbytes, address % 128) == (address, SIZE, 0)
    view = array.view(np.float32).reshape(100, -1)[5:].T
    del array
    other, elsewhere = pool.take(SIZE)
    assert elsewhere != address and not np.shares_memory(other, view)
    del view
    assert pool.take(SIZE + 100)[1] == address


def test_growing_sizes_leave_no_heap_of_idle_blocks():
    pool = HostPool()
    for size in range(SIZE, 20 * SIZE, SIZE // 10):
        arrays = [pool.take(size) for _ in range(4)]
        del arrays
    assert 4 * size <= pool._idle_bytes <= 4 * size * 1.125
    pool.free()
    assert pool._idle_bytes == 0
