"""Execution of a graph on several processes or machines, and their keys."""
