"""Upstream's shared modules."""
