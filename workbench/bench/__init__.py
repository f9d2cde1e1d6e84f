"""Timing models beside other engines, turning counters into tables, and checking a device."""
