"""Timing models, alone or beside other engines, and turning counters into tables and files."""
