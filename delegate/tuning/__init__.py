"""Finds the fastest schedules for a model by measuring them on a device."""
