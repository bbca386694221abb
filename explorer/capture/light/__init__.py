"""Watches the routine iterations of a long run cheaply. See docs/long-runs.md."""
