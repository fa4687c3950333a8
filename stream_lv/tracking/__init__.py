"""The tracker: detection, region of interest, shape model, PDAF, quality and refinement."""
