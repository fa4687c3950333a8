"""The published meshes and starts of Santiago, Nascimento and Marques (doi 10.1109/JBHI.2014.2308424)."""
