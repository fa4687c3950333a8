"""Scoring the tracker against labels."""
