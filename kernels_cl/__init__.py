"""Kernel templates, their schedules and the targets."""
