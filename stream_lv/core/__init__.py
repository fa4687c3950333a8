"""Frames, surfaces and the messages that the stages exchange."""
