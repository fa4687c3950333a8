"""A small dataflow runtime: asyncio nodes with typed ports, joined by ZeroMQ. It knows nothing of hearts."""
