"""The stages behind the mesh: speckle tracking with its strain and twist, and the left atrium."""
