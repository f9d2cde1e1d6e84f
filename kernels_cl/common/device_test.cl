// A device is trusted only after it has built this and given the right values.
kernel void device_test(global float *values) {
    const size_t index = get_global_id(0);
    values[index] = 2.0f * values[index] + 1.0f;
}
