"""Timing models beside other engines, and checking a device."""
