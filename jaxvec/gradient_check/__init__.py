"""Checks of hand-derived gradients, Jacobians and Hessians."""
