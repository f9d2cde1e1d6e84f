"""All that talks to an OpenCL driver: devices, programs, buffers and the caches on disk."""
