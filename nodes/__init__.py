"""Built-in graph nodes: one thin file per node, each wrapping a library stage."""
