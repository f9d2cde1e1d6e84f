"""Replaying a plan on a device: binding it to a call's extents, loops, and profiling."""
