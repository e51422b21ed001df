"""Errors, shared types, atomic files, resource limits, devices and progress."""
